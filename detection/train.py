"""Trains the papers' R50-C4 detectors from an exported backbone. It needs only Detectron2.

python detection/train.py --num-gpus 8 --config-file detection/voc.yaml --backbone backbone.yaml
"""

from argparse import Namespace
from typing import Any

from detectron2 import engine, evaluation
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode, get_cfg
from detectron2.layers import get_norm
from detectron2.modeling.roi_heads import ROI_HEADS_REGISTRY, Res5ROIHeads


@ROI_HEADS_REGISTRY.register()
class NormalisedRes5Heads(Res5ROIHeads):
    """MoCo's: its features have another scale than the supervised ones that the rates suit."""

    @classmethod
    def _build_res5_block(cls, cfg: CfgNode) -> tuple[Any, int]:
        blocks, channels = super()._build_res5_block(cfg)
        # Appended, so that the pretrained blocks keep the names by which they are found.
        blocks.add_module("extra_norm", get_norm(cfg.MODEL.RESNETS.NORM, channels))
        return blocks, channels


class Trainer(engine.DefaultTrainer):
    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> Any:
        if dataset_name.startswith("voc"):
            return evaluation.PascalVOCDetectionEvaluator(dataset_name)
        return evaluation.COCOEvaluator(dataset_name, output_dir=cfg.OUTPUT_DIR)


def main(args: Namespace) -> None:
    config = get_cfg()
    config.merge_from_file(args.backbone)
    config.merge_from_file(args.config_file)
    config.merge_from_list(args.opts)
    engine.default_setup(config, args)
    if args.eval_only:
        model = Trainer.build_model(config)
        saved = DetectionCheckpointer(model, config.OUTPUT_DIR)
        saved.resume_or_load(config.MODEL.WEIGHTS, resume=args.resume)
        Trainer.test(config, model)
    else:
        trainer = Trainer(config)
        trainer.resume_or_load(args.resume)
        trainer.train()


if __name__ == "__main__":
    parser = engine.default_argument_parser()
    parser.add_argument("--backbone", required=True, help="the lines that mvmoco export printed")
    args = parser.parse_args()
    place = args.num_gpus, args.num_machines, args.machine_rank, args.dist_url
    engine.launch(main, *place, args=(args,))
