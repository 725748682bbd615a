# The registry of steps. `FillNull` is `fill_null` in a config.
from recordmill.pipelines.beam.ptransforms.bridges import FromBatches as FromBatches
from recordmill.pipelines.beam.ptransforms.bridges import FromRows as FromRows
from recordmill.pipelines.beam.ptransforms.bridges import ToBatches as ToBatches
from recordmill.pipelines.beam.ptransforms.bridges import ToRows as ToRows
from recordmill.pipelines.beam.ptransforms.read import Read as Read
from recordmill.pipelines.beam.ptransforms.write import Write as Write
from recordmill.transforms.chat.normalize_chat import NormalizeChat as NormalizeChat
from recordmill.transforms.chat.tokenize_chat import TokenizeChat as TokenizeChat
from recordmill.transforms.chat.tokenize_preference import (
    TokenizePreference as TokenizePreference,
)
from recordmill.transforms.fitted.bucketize import Bucketize as Bucketize
from recordmill.transforms.fitted.impute import Impute as Impute
from recordmill.transforms.fitted.scale import Scale as Scale
from recordmill.transforms.fitted.target_encode import TargetEncode as TargetEncode
from recordmill.transforms.fitted.vocabulary import Vocabulary as Vocabulary
from recordmill.transforms.media.audio import Audio as Audio
from recordmill.transforms.media.image import Image as Image
from recordmill.transforms.media.load_files import LoadFiles as LoadFiles
from recordmill.transforms.models.classify import Classify as Classify
from recordmill.transforms.models.embed import Embed as Embed
from recordmill.transforms.models.semantic_duplicates import (
    DeduplicateSemantic as DeduplicateSemantic,
)
from recordmill.transforms.packing.mix import Mix as Mix
from recordmill.transforms.packing.pack import Pack as Pack
from recordmill.transforms.relational.combine import Concat as Concat
from recordmill.transforms.relational.combine import Zip as Zip
from recordmill.transforms.relational.deduplicate import Deduplicate as Deduplicate
from recordmill.transforms.relational.explode import Explode as Explode
from recordmill.transforms.relational.group_by import GroupBy as GroupBy
from recordmill.transforms.relational.history import History as History
from recordmill.transforms.relational.join import Join as Join
from recordmill.transforms.relational.k_core import KCore as KCore
from recordmill.transforms.relational.negatives import Negatives as Negatives
from recordmill.transforms.relational.sort import Sort as Sort
from recordmill.transforms.relational.sql import Sql as Sql
from recordmill.transforms.relational.top import Top as Top
from recordmill.transforms.rows.check import Check as Check
from recordmill.transforms.rows.columns import Cast as Cast
from recordmill.transforms.rows.columns import FillNull as FillNull
from recordmill.transforms.rows.columns import Select as Select
from recordmill.transforms.rows.derive import Derive as Derive
from recordmill.transforms.rows.filters import Filter as Filter
from recordmill.transforms.rows.filters import Sample as Sample
from recordmill.transforms.rows.flatten import Flatten as Flatten
from recordmill.transforms.rows.hash import Hash as Hash
from recordmill.transforms.rows.limit import Limit as Limit
from recordmill.transforms.rows.python import Python as Python
from recordmill.transforms.rows.row_number import RowNumber as RowNumber
from recordmill.transforms.sharding.assign_shards import AssignShards as AssignShards
from recordmill.transforms.sharding.auto_shard import AutoShard as AutoShard
from recordmill.transforms.sharding.auto_shard import ShardHint as ShardHint
from recordmill.transforms.sharding.split import Split as Split
from recordmill.transforms.text.block_urls import BlockUrls as BlockUrls
from recordmill.transforms.text.chunk import Chunk as Chunk
from recordmill.transforms.text.decontaminate import Decontaminate as Decontaminate
from recordmill.transforms.text.extract_html import ExtractHtml as ExtractHtml
from recordmill.transforms.text.language import Language as Language
from recordmill.transforms.text.near_duplicates import DeduplicateNear as DeduplicateNear
from recordmill.transforms.text.quality import TextQuality as TextQuality
from recordmill.transforms.text.redact import Redact as Redact
from recordmill.transforms.text.repeated_lines import DeduplicateLines as DeduplicateLines
from recordmill.transforms.text.tokenize import Tokenize as Tokenize
from recordmill.transforms.windows.resample import Resample as Resample
from recordmill.transforms.windows.sequences import Sequences as Sequences
from recordmill.transforms.windows.sessionize import Sessionize as Sessionize
from recordmill.transforms.windows.window import Window as Window
