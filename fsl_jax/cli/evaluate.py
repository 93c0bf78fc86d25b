"""`fsl-jax evaluate`."""

import argparse
import dataclasses
import json

import jax

from fsl_jax.cli.arguments import reading_options
from fsl_jax.data.dataset import OWN, name_and_path, open_dataset
from fsl_jax.data.splits import Split
from fsl_jax.errors import UserError
from fsl_jax.fewshot.evaluation import Protocol, results_record, seen_classes
from fsl_jax.hosts import wait_for_all_hosts
from fsl_jax.models.storage import open_model
from fsl_jax.report.tables import accuracy_table, as_text, provenance


def command(arguments: argparse.Namespace) -> None:
    protocol = Protocol(
        way=arguments.way,
        shots=arguments.shot,
        queries=arguments.queries,
        episodes=arguments.episodes,
        heads=arguments.head,
        images_per_class=arguments.images_per_class,
        distortion=arguments.distortion,
        imbalance=arguments.imbalance,
        seed=arguments.seed,
    )
    name, path = name_and_path(arguments.data, arguments.source)
    encoder, default_head = open_model(arguments.model, image_size=arguments.image_size)
    dataset = open_dataset(name, path, side=encoder.image_size, **reading_options(arguments))
    wait_for_all_hosts("data prepared")
    if not dataset.labelled:
        raise UserError(f"Evaluation needs labels, but the images of {path} are not in class folders.")

    # A plain folder that the model has never seen needs no part held back.
    is_plain_folder = name == OWN and not dataset.store.splits.any()
    unseen = is_plain_folder and not seen_classes(encoder.provenance, dataset.store.classes)
    split_name = arguments.split or ("all" if unseen else "test")
    if split_name == "all":
        whole = Split.whole(dataset.store)
        dataset = dataclasses.replace(dataset, splits={"all": whole}, split_by="not at all")
    split = protocol.images_of(dataset.splits[split_name], "--way, --shot and --queries")
    scores, _ = protocol.run(encoder, split, default_head, base=dataset.splits.get("train"))
    results = results_record(encoder, dataset, split, protocol, scores)
    if jax.process_index() > 0:
        return
    if arguments.json:
        print(json.dumps(results, indent=2))
    else:
        table = accuracy_table([{"name": arguments.model, "few_shot": results["few_shot"]}])
        print(as_text(table), "", *provenance(results), sep="\n")
