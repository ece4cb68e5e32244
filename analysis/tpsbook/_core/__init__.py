"""From a planning question to its answer, with only the standard library and NumPy.

    questions/   a Question for each of sizing, methods, quantization and edge, and its Answer
    serving/     a replica's schedule, latencies and capacity
    tuning/      a training step's time and memory
    edge/        one user's speed and memory on one device
    quantization/  the formats that a device can run, and the one to choose
    catalog/     datasheets, architectures and number formats

Each of the three models has an `Installation` that predicts: it counts work with `physics`, prices
it with stored `effects`, moves towards any runs of the reader's by a `correction`, and bounds the
result. Reading files of results, and all fitting, happen outside.
"""
