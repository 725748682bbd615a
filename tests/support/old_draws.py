"""Row ids as 0.3.0 gave them, to show that nothing else about a draw has changed."""

from recordmill.engine.logical.pipeline import above
from recordmill.engine.physical import endpoints
from recordmill.engine.physical.build_context import BuildContext
from recordmill.randomness import salt
from recordmill.transforms.sharding import split


def draw_as_before(patch, below_another_draw=False):
    def by_position(_, splits):
        return [salt("position", number) for number in range(len(splits))]

    patch.setattr(endpoints, "row_ids", by_position)
    if below_another_draw:
        patch.setattr(BuildContext, "like_splits_above", property(_is_below_a_draw))
        patch.setattr(split, "source_ids", lambda rows: rows.ids)


def _is_below_a_draw(context):
    steps = above([context.node], context.plan.nodes)
    return int(any(node.type.lower() in ("split", "sample") for node in steps))
