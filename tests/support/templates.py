"""Chat templates in the styles of other families. «» marks what their authors would train on."""

# Headers between special tokens, tools in the system turn, and the date.
HEADERS = """{{- bos_token }}
{%- if messages[0].role == 'system' %}
    {%- set system = messages[0].content | trim %}{% set messages = messages[1:] %}
{%- endif %}
{{- '<repo_name>system<file_sep>\n\n' }}
{%- if strftime_now is defined and dated %}Today: {{ strftime_now('%d %b %Y') }}
{% endif %}
{%- for tool in tools or [] %}{{ tool | tojson(indent=2) }}
{% endfor %}
{{- system | default('') }}<|im_end|>
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {{- '<repo_name>assistant<file_sep>\n\n' }}«
        {%- if 'tool_calls' in message %}
            {%- for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %}
            {{- '<issue_closed>' }}
        {%- else %}{{ message.content | trim }}<|im_end|>{% endif %}»
    {%- else %}
        {{- '<repo_name>' ~ message.role ~ '<file_sep>\n\n' ~ message.content | trim }}<|im_end|>
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<repo_name>assistant<file_sep>\n\n' }}{% endif %}"""

# No header for the assistant. The system prompt and the tools move to the last question, and
# earlier thoughts are left out, so the start of a chat is not the start of its text.
BRACKETS = """{%- macro results(message) %}[RESULT] {{ message.content }}[/RESULT]{% endmacro %}
{%- set found = namespace(last=0) %}
{%- for message in messages %}
    {%- if message.role == 'user' %}{% set found.last = loop.index0 %}{% endif %}
{%- endfor %}
{{- bos_token }}
{%- for message in messages %}
    {%- if message.role == 'system' %}
        {%- if not loop.first %}{{ raise_exception('Only the first may be system.') }}{% endif %}
        {%- continue %}
    {%- elif message.role == 'user' %}
        {%- if loop.index0 == found.last and tools %}[TOOLS] {{ tools | tojson }}[/TOOLS]{% endif %}
        {{- '[INST] ' }}
        {%- if loop.index0 == found.last and messages[0].role == 'system' %}
            {{- messages[0].content + '\n\n' }}
        {%- endif %}
        {{- message.content }}[/INST]
    {%- elif message.role == 'tool' %}{{ results(message) }}
    {%- else %}«
        {%- if message.tool_calls %}[CALLS] {{ message.tool_calls | tojson }}
        {%- elif loop.index0 < found.last %} {{ message.content.split('</think>')[-1] }}
        {%- else %} {{ message.content }}{% endif %}{{ eos_token }}»
    {%- endif %}
{%- endfor %}"""

# The text is gathered first, so no loop writes it.
GATHERED = """{%- set all = namespace(text='') %}
{%- for number in range(messages | length) %}
    {%- set all.text = all.text ~ '### ' ~ messages[number].role ~ ':\n' %}
    {%- set all.text = all.text ~ messages[number].content ~ eos_token ~ '\n' %}
{%- endfor %}{{ all.text }}{% if add_generation_prompt %}### assistant:
{% endif %}"""


def plain(template):
    return template.replace("«", "{#- -#}").replace("»", "{#- -#}")


def with_generation_blocks(template):
    return template.replace("«", "{%- generation -%}").replace("»", "{%- endgeneration -%}")
