"""protobuf's encoding of the few fields that are large.

Its own classes would copy a picture once for each message around it, and make a Python float of
each of a histogram's numbers, all under the interpreter lock. Encoded fields of one message may be
joined in any order, so these go beside what its classes make.
"""

Pieces = list[bytes]  # which are joined only once


def field(number: int, pieces: Pieces) -> Pieces:
    """A field that holds bytes, a message, or packed numbers. `number` is under 16."""
    head, size = [number << 3 | 2], sum(map(len, pieces))
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return [bytes([*head, size]), *pieces]
