import pytest

from xbaton_core.retry import retry


def raising(*errors):
    left = list(errors)

    async def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


async def test_there_is_one_more_attempt_than_there_are_pauses():
    assert await retry(raising(OSError(), OSError()), OSError, [0, 0]) == "done"


async def test_the_last_error_is_raised():
    with pytest.raises(OSError, match="second"):
        await retry(raising(OSError("first"), OSError("second")), OSError, [0])


@pytest.mark.parametrize("error", [KeyError(), FileNotFoundError()])
async def test_an_error_of_another_type_or_a_rejected_one_is_not_retried(error):
    with pytest.raises(type(error)):
        await retry(raising(error), OSError, [0], lambda each: type(each) is OSError)
