"""Finds the lots that a question means without naming them: a job's, or the parent of a packaged lot."""

from dataclasses import dataclass

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.names import lab_names
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import all_tools
from fabsleuth.testdata.context import LotRecords


@dataclass
class Chain:
    """`detail` stands in the sentence of the evidence that names the lots."""

    evidence: Evidence
    lots: list[str]
    detail: str


def lots_behind(executor: Executor, workflow: Workflow, linked: Linked) -> Chain | None:
    """Raises CannotAnswer where the question is about a job's lot and the job records none."""
    tool = all_tools().get(workflow.first_tool(linked.stated) or "")
    takes = tool.arguments.model_fields if tool else {}
    if workflow.intent != "test_data" or workflow.taught or "lots" not in takes or "job" in takes:
        return None
    if "job" in linked.slots and not linked.stated & {"lots", "last_lots", "products"}:
        return _of_job(executor, linked.slots["job"]) if _is_about_the_job(linked) else None
    lots, wafers = linked.slots.get("lots", []), lab_names(executor.lab).wafers
    is_packaged = lots and not any(map(wafers.get, lots))
    if is_packaged and linked.slots.get("stage") == "sort" and "stage" in takes and workflow.exact:
        return _of_parents(executor, lots) if LotRecords.met(executor.lab) else None
    return None


def _is_about_the_job(linked: Linked) -> bool:
    return "job" not in linked.carried or "refers_back" in linked.hints


def _of_job(executor: Executor, job: str) -> Chain:
    evidence = executor.call("get_job", {"job": job})
    (record,) = evidence.finding.rows
    lots = [*record.get("lots", []), *(sample.get("lot") for sample in record.get("samples", []))]
    if not any(lots):
        raise CannotAnswer(f"Job {job} records no lot, so its test data cannot be found.")
    return Chain(evidence, list(dict.fromkeys(filter(None, lots))), "Lots:")


def _of_parents(executor: Executor, lots: list[str]) -> Chain | None:
    evidence = executor.call("lot_history", {"lots": lots})
    parents = [row["related_lot"] for row in evidence.finding.rows if row.get("relation") == "parent"]
    return Chain(evidence, parents, "came from") if parents else None
