"""The main job from Python: record history, train, rank freelancers for a job, and price a night.

pip install grpcio grpcio-tools
python -m grpc_tools.protoc -I proto --python_out=generated --grpc_python_out=generated proto/kindred/v1/*.proto
PYTHONPATH=generated python scripts/clients/client.py 127.0.0.1:50051
"""

from __future__ import annotations

import random
import sys
from datetime import UTC, datetime, timedelta

import grpc
from google.protobuf.struct_pb2 import Value
from kindred.v1 import (
    data_pb2,
    data_pb2_grpc,
    model_pb2,
    model_pb2_grpc,
    recommendation_pb2,
    recommendation_pb2_grpc,
)

DATASET = "python-example"
WORKS = ["photography", "writing", "design"]
START = datetime(2026, 1, 5, tzinfo=UTC)


def history() -> list[data_pb2.Event]:
    """Synthetic: each kind of work has its own freelancers, and flats cost a quarter more on Saturdays."""
    dice, events = random.Random(0), []
    for job in range(600):
        work, time = dice.choice(WORKS), START + timedelta(hours=3 * job)
        hired, context = f"{work}-{dice.randrange(5)}", {"work": Value(string_value=work)}
        events.append(data_pb2.Event(id=f"job-{job}", type="hired", item=hired, time=time, context=context))
    for night in (START + timedelta(days=day) for day in range(70)):
        for flat in range(20):
            price = (80 + 10 * flat) * (1.25 if night.weekday() == 5 else 1)
            user = f"flat-{flat}"
            events.append(data_pb2.Event(id=f"{user}-{night:%F}", type="price", user=user, time=night, value=price))
    return events


def train(models: model_pb2_grpc.ModelServiceStub, name: str, event_filter: str) -> None:
    recipe = model_pb2.Recipe(event_filter=event_filter)
    job = models.Train(model_pb2.TrainRequest(dataset=DATASET, model=name, recipe=recipe)).job
    *_, last = models.WatchJob(model_pb2.WatchJobRequest(dataset=DATASET, id=job.id))
    if last.job.state != model_pb2.JOB_STATE_SUCCEEDED:
        sys.exit(f"training failed: {last.job.error}")


def main(address: str) -> None:
    channel = grpc.insecure_channel(address)
    data_pb2_grpc.DataServiceStub(channel).RecordEvents(data_pb2.RecordEventsRequest(dataset=DATASET, events=history()))
    models = model_pb2_grpc.ModelServiceStub(channel)
    train(models, "matches", "type = 'hired'")
    train(models, "prices", "type = 'price'")

    service = recommendation_pb2_grpc.RecommendationServiceStub(channel)
    job = {"work": Value(string_value="photography")}
    best = service.Recommend(recommendation_pb2.RecommendRequest(dataset=DATASET, model="matches", context=job, k=3))
    print("For photography:", *(item.id for item in best.items))
    saturday = START + timedelta(days=75)
    night = recommendation_pb2.PredictRequest(dataset=DATASET, model="prices", user="flat-2", time=saturday)
    price = service.Predict(night)
    print(f"flat-2 on Saturday: {price.value:.0f} ({price.low:.0f} to {price.high:.0f})")


if __name__ == "__main__":
    main(sys.argv[1])
