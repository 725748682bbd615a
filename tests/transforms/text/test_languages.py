"""The rules that were tuned on English keep prose in other languages, and still drop its junk."""

import unicodedata

import pytest

import recordmill
from tests.support.workbench import values

# Model-written, with the same story in each.
PROSE = {
    "de": "Am frühen Morgen fuhr die Fischerin mit ihrem kleinen Boot auf den See hinaus. Das "
    "Wasser war still, und über dem Schilf lag noch Nebel. Sie warf ihre Netze aus, trank heißen "
    "Tee und wartete geduldig. Gegen Mittag kehrte sie mit zwei vollen Körben zurück. Einen davon "
    "verkaufte sie im Dorf, den anderen schenkte sie ihrer alten Nachbarin.",
    "es": "Por la mañana temprano la pescadora salió al lago con su pequeña barca. El agua estaba "
    "tranquila y todavía había niebla sobre los juncos. Echó las redes, bebió té caliente y esperó "
    "con paciencia. Hacia el mediodía volvió con dos cestas llenas. Vendió una en el pueblo y "
    "regaló la otra a su anciana vecina, que vivía sola.",
    "fr": "Tôt le matin, la pêcheuse est partie sur le lac avec sa petite barque. L'eau était "
    "calme "
    "et la brume couvrait encore les roseaux. Elle a jeté ses filets, bu du thé chaud et attendu "
    "patiemment. Vers midi, elle est revenue avec deux paniers pleins. Elle en a vendu un au "
    "village et offert l'autre à sa vieille voisine.",
    "id": "Pagi sekali nelayan itu berangkat ke danau dengan perahu kecilnya. Air sangat tenang "
    "dan "
    "kabut masih menutupi rumput di tepi. Ia menebar jala, minum teh panas, lalu menunggu dengan "
    "sabar. Menjelang siang ia pulang membawa dua keranjang penuh. Satu keranjang dijual di desa, "
    "sedangkan yang lain diberikan kepada tetangganya yang sudah tua dan tinggal sendiri.",
    "fi": "Varhain aamulla kalastaja souti pienellä veneellään järvelle. Vesi oli tyyni, ja "
    "kaislikon yllä leijui vielä sumua. Hän laski verkkonsa, joi kuumaa teetä ja odotti "
    "kärsivällisesti. Puolenpäivän aikaan hän palasi rantaan kahden täyden korin kanssa. Toisen "
    "hän myi kylässä, mutta toisen lahjoitti vanhalle naapurilleen, joka asui yksin metsän "
    "reunassa. Illalla he söivät yhdessä keittoa ja puhuivat tulevasta talvesta.",
    "ru": "Рано утром рыбачка вышла на озеро в своей маленькой лодке. Вода была спокойной, а над "
    "камышами ещё лежал туман. Она забросила сети, выпила горячего чаю и стала терпеливо ждать. К "
    "полудню она вернулась с двумя полными корзинами. Одну продала в деревне, другую подарила "
    "старой соседке, которая жила одна у самого леса. Вечером они вместе сварили уху.",
    "el": "Νωρίς το πρωί η ψαράς βγήκε στη λίμνη με τη μικρή της βάρκα. Το νερό ήταν ήρεμο και "
    "πάνω "
    "από τα καλάμια υπήρχε ακόμη ομίχλη. Έριξε τα δίχτυα, ήπιε ζεστό τσάι και περίμενε "
    "υπομονετικά. Κατά το μεσημέρι γύρισε με δύο γεμάτα καλάθια. Πούλησε το ένα στο χωριό και "
    "χάρισε το άλλο στην ηλικιωμένη γειτόνισσα.",
    "ar": "في الصباح الباكر خرجت الصيادة إلى البحيرة بقاربها الصغير. كان الماء هادئا وكان الضباب "
    "يغطي القصب. ألقت شباكها وشربت شايا ساخنا وانتظرت بصبر. وعند الظهر عادت ومعها سلتان "
    "ممتلئتان. باعت واحدة في القرية وأهدت الأخرى إلى جارتها العجوز التي تعيش وحدها قرب الغابة. وفي "
    "المساء جلستا معا حول النار وتحدثتا طويلا عن الشتاء القادم.",
    "hi": "सुबह जल्दी मछुआरिन अपनी छोटी नाव लेकर झील पर निकली। पानी शांत था और घास के ऊपर अभी कोहरा "
    "छाया हुआ था। उसने जाल डाले, गरम चाय पी और धीरज से इंतज़ार किया। दोपहर तक वह दो भरी टोकरियाँ लेकर "
    "लौटी। एक उसने गाँव में बेची और दूसरी अपनी बूढ़ी पड़ोसन को दे दी।",
    "ko": "이른 아침 어부는 작은 배를 타고 호수로 나갔다. 물은 잔잔했고 갈대 위에는 아직 안개가 "
    "남아 있었다. 그는 그물을 던진 뒤 뜨거운 차를 마시며 조용히 기다렸다. 한낮 무렵 가득 찬 "
    "바구니 두 개를 들고 돌아왔다. 하나는 마을에서 팔고 다른 하나는 숲 옆에 혼자 사는 늙은 "
    "이웃에게 주었다. 그날 밤 두 사람은 함께 국을 먹으며 곧 올 겨울 이야기를 했다.",
}
KEYWORDS = " ".join(
    f"{look} {thing}{n}"
    for n, look in enumerate("cheap best new red fast free".split())
    for thing in "shoe phone loan hotel watch".split()
)


def reasons(job, texts, **options):
    codes = [name.split()[0] for name in texts]
    reader = job.parquet(id=list(texts), text=list(texts.values()), code=codes)
    step = {"type": "text_quality", "dropped": "dropped", **options}
    job.through(reader, step, write={"allow_empty": True})
    return dict(zip(values("dropped"), values("dropped", "reason"), strict=True))


@pytest.mark.parametrize("language", [None, "code"])
def test_prose_stays_and_junk_goes(job, language):
    junk = {"keywords": KEYWORDS}
    for code, text in PROSE.items():
        junk[f"{code} tags"] = " ".join(f"#{word}" for word in text.split())
        junk[f"{code} loop"] = " ".join(text.split()[:6] * 20)
        junk[f"{code} letters"] = " ".join(text)
    found = reasons(job, PROSE | junk, language=language)
    assert found.keys() == junk.keys() and found["keywords"] == "min_stop_words"


def test_a_known_language_must_have_its_own_stop_words(job):
    lists = {
        f"{code} list": " ".join(f"{word[:7]}{n}" for n, word in enumerate(text.split()))
        for code, text in PROSE.items()
        if code != "ko"
    }
    found = reasons(job, PROSE | lists, language="code")
    assert found == dict.fromkeys(lists, "min_stop_words")


@pytest.mark.parametrize(("language", "stays"), [("en-GB", ""), ("DE", "de"), ("ru", "ru")])
def test_one_code_holds_for_all_documents(job, language, stays):
    texts = {code: PROSE[code] for code in ("de", "ru", "ko")}
    assert reasons(job, texts, language=language).keys() == texts.keys() - {stays}


def test_thai_needs_no_full_stops(job):
    texts = {"th": "ชาวประมงออกเรือไปที่ทะเลสาบตั้งแต่เช้าตรู่ น้ำนิ่งและยังมีหมอกอยู่เหนือต้นกก"}
    assert reasons(job, texts, rules="fineweb") == {"th": "min_punctuated_lines"}
    step = {"type": "text_quality", "rules": "fineweb", "language": "th"}
    assert job.table(job.parquet(text=[texts["th"]]), step).num_rows == 1


@pytest.mark.parametrize(("language", "message"), [("id", "Indonesian"), ("codes", "'code'")])
def test_a_language_that_is_unclear_is_refused(job, language, message):
    with pytest.raises(recordmill.ConfigError, match=message):
        reasons(job, PROSE, language=language)


def test_given_stop_words_hold_for_every_language(job):
    found = reasons(job, PROSE, set={"stop_words": ["und", "die"]})
    assert found.keys() == PROSE.keys() - {"de"}


def kept(job, texts):
    reader = job.parquet(id=range(len(texts)), text=texts)
    return values(job.through(reader, {"type": "deduplicate_near"}))


@pytest.mark.parametrize(
    "text",
    [
        PROSE["ko"],
        PROSE["el"],
        "がっこうで べんきょうして、ごごに でんしゃで どうぶつえんへ でかけます。",
        "The ﬁrst ﬂight oﬀ the ﬁeld was a diﬃcult one.",
        "\u095bरा \u095eोन का\u095a\u095b \u0958लम ल\u095cका प\u095dना",
    ],
)
def test_a_copy_in_another_unicode_form_is_a_duplicate(job, text):
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")]
    assert kept(job, [text, *forms]) == [0]


def test_operators_count_and_markup_does_not(job):
    sums = ["12 + 7", "12 * 7", "12 - 7", "12/7", "12 < 7", "12 <= 7", "12 ^ 7", "12 × 7"]
    assert kept(job, [f"What is {own} in ten?" for own in sums]) == list(range(len(sums)))
    assert kept(job, [f"Solve {own} for x now" for own in ("x+y=(3)", "x + y = (3)")]) == [0]
    plain = "Title\nOne very bold, odd word\nand more"
    marked = "Title\n=====\n  * One *very* **bold**, odd word\n> and more"
    assert kept(job, [plain, marked]) == [0]
