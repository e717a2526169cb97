"""Strings that tokenizers get wrong, the same ones on every run."""

import functools
import random
import unicodedata

# The tokenizers library normalises by Unicode 9 and classifies by Unicode 16 or later, and Debian 12's PCRE2 and
# utf8proc have 14 and 15. So random characters come from Unicode 3.2, which Python keeps, and from newer blocks that
# have no combining marks and were complete in 14.
NEWER_BLOCKS = [(0x1F300, 0x1F64F), (0x1F130, 0x1F18F), (0x1E900, 0x1E943), (0x2A700, 0x2A7FF), (0x13000, 0x130FF)]

WORDS = ["the", "The", "THE", "quick", "brown", "fox", "isn't", "I'LL", "we'Ve", "it'ſ", "don’t", "naïve"]
WORDS += ["Straße", "İstanbul", "ǅungla", "x_1", "camelCase", "def"]
NUMBERS = ["0", "7", "42", "1234567", "3.14", "1,000", "٣٤٥٦", "½", "²", "Ⅷ", "１２３４", "〇"]
SPACES = [" ", " ", " ", "  ", "   ", "\t", "\n", "\n\n", "\r\n", "\r", " \n ", "\v", "\f"]
ODD_SPACES = list("\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000\ufeff")
PUNCTUATION = [*"'\"!?.,:;-_/\\()[]{}<>|#$%&*+=@^`~", "...", "://", "'s", "'", "<|", "|>", "。", "—", "€", "Ⓐ", "Ġ"]
SCRIPTS = [
    "你好",
    "世界",
    "龥龦",
    "ひらがな",
    "カタカナー",
    "한국어",
    "Привет",
    "مرحبا",
    "नमस्ते",
    "สวัสดี",
    "👩‍👩‍👧",
    "🇫🇷",
    "❤️",
]
# Out of order, excluded from composition, singletons, and Hangul letters that do and do not join.
UNNORMALISED = ["e\u0301", "\u0301", "\u0323", "\u0338", "a\u0307\u0323", "\u0958", "\u212b", "\u2126", "\u0344"]
UNNORMALISED += ["\u0f73", "\u1100\u1161", "\u11a8", "\uac00", "\uac00\u11a7", "\u0b47\u0b3e", "\ufb01", "\U0001d15e"]
CONTROLS = list("\0\x01\x04\x1b\x7f\xad\ue000\ufffd\uffff\U00040000\U0010ffff")
FRAGMENTS = [WORDS, WORDS, NUMBERS, SPACES, SPACES, ODD_SPACES, PUNCTUATION, SCRIPTS, UNNORMALISED, CONTROLS]


@functools.cache
def characters_by_category():
    codes = [code for code in range(0x20000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")]
    groups = {}
    for code in codes + [code for first, last in NEWER_BLOCKS for code in range(first, last + 1)]:
        groups.setdefault(unicodedata.category(chr(code)), []).append(chr(code))
    return list(groups.values())


def strings(count, spellings, seed):
    """`spellings` are added tokens', which appear whole and cut short."""
    dice = random.Random(seed)

    def fragment():
        roll = dice.random()
        if roll < 0.08:
            spelling = dice.choice(spellings)
            return spelling if roll < 0.06 else spelling[:-1]
        chosen = dice.choice(dice.choice(characters_by_category() if roll < 0.25 else FRAGMENTS))
        return chosen * dice.randint(2, 20) if roll > 0.97 else chosen

    return ["".join(fragment() for _ in range(dice.randint(0, 10))) for _ in range(count)]
