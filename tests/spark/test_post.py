import numpy as np
from pyspark import TaskContext

from hybridsim_spark.spark import post
from hybridsim_spark.spark.post import Letter, Post
from hybridsim_spark.spark.stages import Stages


def test_large_letters_arrive_whole_and_in_the_order_of_their_senders(spark):
    office, length = Post(Stages(spark)), post.BATCH // 3
    numbers = office.scan(spark.range(5), lambda batch: (Letter("", task, None) for task in batch["id"].to_pylist()))
    sent = office.deliver(lambda task, _: [Letter("", 0, np.full(length, task))], 5, numbers)

    def receive(task, bodies):
        yield Letter("", task, (TaskContext.get().partitionId(), [int(body.sum()) for body in bodies]))

    received = office.collect(office.deliver(receive, 2, sent.to_all(2)))

    assert received == [(partition, [sender * length for sender in range(5)]) for partition in range(2)]
