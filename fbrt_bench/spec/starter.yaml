# yaml-language-server: $schema=${file}
#
# A suite lists the rows of one table. `fbrt-bench run` on this file trains and measures them, and
# `fbrt-bench show` says what that would do. The line above gives editors completion and checking.
title: Does FCM help?

# visdrone, uavdt, aitod, demo, or the path of your own dataset, relative to this file.
data: ${data}

# demo:  minutes. It trains and scores on generated scenes, whatever `data` is.
# fast:  crops of your data, for a first verdict. `train: {epochs: 50}` gives it longer than its 6.
# short: 12 epochs of whole images.
# paper: the paper's recipe of 300 epochs.
profile: ${profile}

# With three seeds or more, the table says whether each difference is real.
seeds: [0]

# Settings of every row; likewise `train`, `eval` and `speed`. The defaults are FBRT-YOLO-S.
model: {scale: n}

baseline: Without FCM  # differences are taken from this row
columns: [fcm, ap, ap50, params, gflops, fps]

variants:
  - name: Without FCM
    model: {fcm: false}
  - name: FBRT-YOLO-N

  # Any part can be another: block, attention, downsample, upsample, fusion, neck_block, tower and
  # train.box_loss take a built-in, or your own FILE.py:NAME. `run` then needs --allow-code.
  # - name: My block
  #   model: {block: "blocks.py:MyBlock"}

  # Weights to measure in place of a training, and another detector's output to score.
  # - name: Last month's
  #   weights: best.pt
  # - name: Theirs
  #   predictions: theirs.json

# More rows: named changes, added in turn. Other designs are single, leave-one-out and full.
# ablation:
#   design: cumulative
#   changes:
#     SE: {model: {attention: se}}
#     NWD: {train: {box_loss: nwd}}

# More rows: every combination of these values that is within the budget.
# matrix:
#   model.heads: [[8, 16], [4, 8]]
#   model.separable_head: [false, true]
# budget: {gflops: FBRT-YOLO-N}
