"""Trains implicit ALS on Spark, for events that outgrow one machine.

kindred export events events.parquet
spark-submit scripts/spark_als.py events.parquet factors --where "type IS DISTINCT FROM 'shown'"
kindred import-factors spark --users factors/users/*.parquet --items factors/items/*.parquet

The import finds --alpha and --regularization from the vectors, and folds in new events as Spark would.
"""

from __future__ import annotations

import argparse
from typing import Any

from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession


def numbered(events: DataFrame, side: str) -> DataFrame:
    """Spark's ALS takes integers for ids. Sorted first, so that the numbers hold if a part is computed again."""
    ids = events.select(side).distinct().orderBy(side).rdd.map(lambda row: row[0]).zipWithIndex()
    return ids.toDF(f"`{side}` string, {side}_number int").cache()


def remove(spark: SparkSession, folder: str) -> None:
    """Deletes a folder on any file system that Spark can write to. PySpark has no call of its own for this."""
    jvm: Any = spark._jvm
    path = jvm.org.apache.hadoop.fs.Path(folder)
    path.getFileSystem(spark._jsc.hadoopConfiguration()).delete(path, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events")
    parser.add_argument("output")
    parser.add_argument("--where", default="true", help="Spark SQL that leaves out impressions and dislikes")
    parser.add_argument("--factors", type=int, default=64)
    parser.add_argument("--iterations", type=int, default=15)
    parser.add_argument("--regularization", type=float, default=0.1)
    parser.add_argument("--alpha", type=float, default=4.0)
    options = parser.parse_args()

    spark = SparkSession.builder.appName("kindred-als").getOrCreate()
    # Without checkpoints, the plan grows until the stack overflows. They need a folder that all executors reach.
    checkpoints = f"{options.output}/_checkpoints"
    spark.sparkContext.setCheckpointDir(checkpoints)
    events = spark.read.parquet(options.events).where(options.where).dropna(subset=["user", "item"])
    counts = events.groupBy("user", "item").count()
    users, items = numbered(counts, "user"), numbered(counts, "item")
    als = ALS(userCol="user_number", itemCol="item_number", ratingCol="count", implicitPrefs=True, seed=0)
    als.setParams(rank=options.factors, maxIter=options.iterations)
    als.setParams(regParam=options.regularization, alpha=options.alpha)
    model = als.fit(counts.join(users, "user").join(items, "item"))
    for side, ids, factors in [("user", users, model.userFactors), ("item", items, model.itemFactors)]:
        named = factors.withColumnRenamed("id", f"{side}_number").join(ids, f"{side}_number")
        named.select(named[side].alias("id"), "features").write.parquet(f"{options.output}/{side}s")
    remove(spark, checkpoints)


if __name__ == "__main__":
    main()
