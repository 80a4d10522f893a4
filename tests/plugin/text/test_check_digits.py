"""Each scheme accepts its standard's example codes, and rejects every change of one digit."""

import pyarrow as pa
import pytest

from rowdist.text.check_digits import validate_check_digits

VALID_CODES = {
    "ISBN": ["978-0-306-40615-7", "0-306-40615-2", "080442957x"],
    "EAN": ["4006381333931", "73513537", "036000291452"],
    "ISSN": ["0378-5955", "2434-561X"],
    "IBAN": ["GB82 WEST 1234 5698 7654 32", "DE89370400440532013000"],
    "Luhn": ["79927398713", "4111 1111 1111 1111"],
}


@pytest.mark.parametrize(("scheme", "codes"), VALID_CODES.items())
def test_only_valid_codes_are_accepted(scheme, codes):
    invalid_codes = ["", "é" * 10] + [
        code[:i] + digit + code[i + 1 :]
        for code in codes
        for i in range(len(code))
        for digit in "0123456789"
        if code[i].isdigit() and digit != code[i]
    ]
    is_valid = validate_check_digits(pa.array(codes + invalid_codes), scheme)
    assert is_valid.tolist() == [True] * len(codes) + [False] * len(invalid_codes)
