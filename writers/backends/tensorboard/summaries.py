"""Each kind of media as TensorBoard's summary values."""

from collections.abc import Callable, Sequence

from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

from writers.events.media import pixels
from writers.events.media.base import Media
from writers.events.media.histogram import Bins

Values = list[Summary.Value]


def _image(tag: str, events: Sequence[Media]) -> Values:
    """TensorBoard shows one image per tag and step, so several become one sheet."""
    data, width, height = events[0].data, events[0].info["width"], events[0].info["height"]
    if len(events) > 1:
        sheet = pixels.tile([pixels.open_picture(event.data) for event in events])
        data, (width, height) = pixels.to_png(sheet), sheet.size
    image = Summary.Image(encoded_image_string=data, width=width, height=height, colorspace=3)
    return [Summary.Value(tag=tag, image=image)]


def _histogram(tag: str, events: Sequence[Media]) -> Values:
    values = []
    for event in events:
        bins = Bins.decode(event.data)
        # TensorBoard trims empty outer buckets, and takes the outer edges from min and max.
        histogram = HistogramProto(
            min=bins.min,
            max=bins.max,
            num=sum(bins.counts),
            sum=bins.sum,
            sum_squares=bins.sum_squares,
            bucket_limit=bins.edges()[1:].tolist(),
            bucket=bins.counts,
        )
        values.append(Summary.Value(tag=tag, histo=histogram))
    return values


# Each takes the events of one name at one step.
SUMMARIES: dict[str, Callable[[str, Sequence[Media]], Values]] = {
    "image": _image,
    "histogram": _histogram,
}
