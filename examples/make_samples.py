"""Makes up input for `pretrain`, `chat_sft` and `image_captions`: python make_samples.py FOLDER

`recordmill init JOB --sample` does so for one job, and needs no checkout.
"""

import random
import sys
from pathlib import Path

from recordmill.cli.samples import files, pictures, text


def make(folder):
    folder, draw = Path(folder), random.Random(0)
    files.write(folder, text.pages(draw) | text.chats(draw))
    files.write(folder / "pictures", pictures.captioned(draw))
    return folder


if __name__ == "__main__":
    make(*sys.argv[1:])
