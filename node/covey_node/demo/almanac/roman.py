"""Years in Roman numerals."""


def roman(year: int) -> str:
    if not 1 <= year <= 3999:
        raise ValueError("Roman numerals run from 1 to 3999")
    shapes = ("", "a", "aa", "aaa", "ab", "b", "ba", "baa", "baaa", "ac")
    places = zip(f"{year:04}", ("M--", "CDM", "XLC", "IVX"), strict=True)
    return "".join(shapes[int(digit)].translate(str.maketrans("abc", letters)) for digit, letters in places)
