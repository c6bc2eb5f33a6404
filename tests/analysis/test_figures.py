"""The summary's figures agree with the views, and say what they cover."""

import random

import pytest

import profetl
from profetl import resources
from profetl.analysis.idle import CAUSES, find_gaps
from profetl.api.dataset import store_of
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from tests.analysis.running import run
from tests.analysis.test_views import at, handshake, launched
from tests.support.captures import RANK0, folder_of
from tests.support.datasets import T0, row_id


def section(dataset, key):
    return dataset.summary()["captures"][0][key]


def words(dataset):
    return " ".join(run("summary", dataset).split())


@pytest.mark.parametrize(("seed", "batch_rows"), [(0, 1000), (1, 7), (2, 40)])
def test_the_summarys_idle_gaps_are_the_views(seed, batch_rows, made):
    chance = random.Random(seed)

    def spans(count, longest):
        starts = sorted(chance.sample(range(100, 20_000), count))
        return [(start, start + chance.randrange(1, longest)) for start in starts]

    kernels = spans(150, 150)
    calls = [(start - lead, start - lead + 5) for start, _ in kernels[:120] for lead in [chance.randrange(-20, 99)]]
    names = ["aclnnAdd", "aclnnMul", "aclrtSynchronizeStream", "aclrtMemcpy"]
    scene = launched(kernels, calls, [at(*span, name=chance.choice(names)) for span in spans(150, 300)])
    waits = [at(*span, task_type="EVENT_WAIT", id=row_id("tasks", 900 + n)) for n, span in enumerate(spans(80, 300))]
    with resources.using(resources.Resources(threads=1, batch_rows=batch_rows)):
        dataset = made([{"skew_min_ns": 20}], **scene, tasks=waits)
        gaps = find_gaps(store_of(dataset), Selection(), store_of(dataset).cards[0], 20)
    called = [*gaps.call_names, None]
    columns = (gaps.start, gaps.dur, [CAUSES[cause] for cause in gaps.cause], [called[call] for call in gaps.call])
    ours = list(zip(*columns, gaps.call_ns, gaps.next_id, strict=True))
    view = dataset.sql("""SELECT start_ns, dur_ns, coalesce(cause, 'unknown'), host_call, coalesce(host_call_ns, 0),
                                 next_id FROM idle_gaps ORDER BY 1""")
    assert ours == [tuple(row.values()) for row in view.to_pylist()]
    assert {row[2] for row in ours} == set(CAUSES)


def test_the_longest_gaps_are_listed_with_their_calls(made):
    scene = launched([(10, 20), (900, 910), (1000, 1010)], [(0, 5), (880, 890), (990, 995)], [at(50, 800, name="slow")])
    assert "Longest: 880 ns in slow; 90 ns only partly in launch." in words(made(**scene))


def test_framework_ops_alone_give_a_gap_its_cause(made):
    kernels = [at(10, 20), at(900, 910, name="Add", framework_op_id=row_id("framework_ops", 0))]
    printed = words(made(kernels=kernels, framework_ops=[at(850, 890, name="aten::add")]))
    assert "880 ns of gaps between ops: late launch 100.0%. Longest: 880 ns before Add." in printed


def test_the_db_and_the_text_of_one_run_give_one_time_split(converted):
    db, text = (profetl.open(converted(RANK0, form).location.url) for form in ("db", "text"))
    stated = db.sql("SELECT free_ns, omitted_free_ns FROM steps ORDER BY step").to_pylist()
    assert [tuple(row.values()) for row in stated] == [(759_760, 988_760), (742_900, None)]
    assert text.sql("SELECT count(omitted_free_ns) AS n FROM steps")["n"].to_pylist() == [0]
    assert [step["free_ns"] for step in section(db, "time")["steps"]] == [1_748_520, 742_900]
    assert section(db, "time") == section(text, "time")


def test_time_that_is_in_no_step_is_stated(made):
    figures = {"computing_ns": 100, "free_ns": 0, "preparing_ns": 40}
    starts = {1: 40, 2: 200, 9: 5000}  # the steps between 2 and 9 were not profiled
    dataset = made(steps=[figures | {"step": step, "device_start_ns": T0 + ns} for step, ns in starts.items()])
    assert "40 ns from the first step's start to its first op, and 60 ns between steps." in words(dataset)


def test_a_card_without_kernels_has_no_gaps(made):
    work = [at(0, 10), at(50, 60)]
    dataset = made(
        [{}, {}], kernels=work, collectives=[op | {"card": 2} for op in work], api_calls=[at(0, 5, name="a")]
    )
    assert (section(dataset, "host")["idle_ns"], section(dataset, "host")["cards"]) == (40, 1)
    assert dataset.sql("SELECT rank, dur_ns FROM idle_gaps").to_pylist() == [{"rank": 0, "dur_ns": 40}]


def test_kernels_named_as_communication_are_in_its_section(made):
    printed = words(made(kernels=[at(0, 10, is_communication=True), at(10, 50, is_communication=False)]))
    assert "1 kernel named as communication took 10 ns; their waiting is unknown." in printed


def test_gaps_without_launch_links_are_given_no_cause(made):
    assert "their causes are unknown" in words(made(kernels=[at(0, 10), at(50, 60)], api_calls=[at(20, 30, name="a")]))


def test_cards_that_are_in_no_mean_are_named(made):
    figures = {"computing_ns": 5, "exposed_communication_ns": 0, "free_ns": 0}
    steps = [figures | {"step": 1}, figures | {"card": 2}]
    printed = words(made([{}, {}, {"device": None, "name": "loader"}], steps=steps))
    assert "Left out, having no steps: rank 1." in printed
    assert "Left out, having no device: loader." in printed


def test_the_wait_for_a_rank_that_is_not_in_the_input(made):
    dataset = made(**handshake([(1, 1, 30), (2, 2, 80_000), (3, 3, 5_000)]))
    facts = section(dataset, "communication")
    assert (facts["wait_ns"], facts["transit_ns"], facts["is_partial"]) == (80_000, 19_000, False)
    assert dataset.sql("SELECT wait_ns FROM collective_bandwidth").to_pylist() == [{"wait_ns": 80_000}]
    assert "rank 12, which is not in the input" in words(dataset)


def test_a_collective_that_reaches_into_the_selected_time_keeps_all_its_waits(made):
    dataset = made(**handshake([(1, 1, 30), (2, 2, 80_000), (3, 3, 5_000)]))
    facts = dataset.summary(time="50us:")["captures"][0]["communication"]
    assert (facts["wait_ns"], facts["is_partial"], facts["waited_for"][0]["rank"]) == (80_000, False, 12)


def test_a_neighbour_in_a_ring_is_not_blamed(made):
    facts = section(made(**handshake([(1, 3, 80_000)])), "communication")
    assert (facts["wait_ns"], facts["is_partial"], facts["waited_for"]) == (80_000, True, [])


def test_the_vendors_zeros_are_unknown(made):
    dataset = made(collectives=[at(0, 500, wait_ns=0, transit_ns=0)])
    facts = section(dataset, "communication")
    assert (facts["wait_ns"], facts["transit_ns"]) == (None, None)
    assert "the wait for peers is unknown" in words(dataset)


@pytest.mark.parametrize(("size", "is_partial", "transit"), [(2, False, 200), (8, True, None)])
def test_arrivals_of_some_members_give_only_a_bound(size, is_partial, transit, made):
    first, group = row_id("collectives", 0), {"comm_group": "1"}
    arrival = group | {"collective_id": first, "match": 0, "last_card": 2, "last_rank": 1}
    dataset = made(
        [{}, {}],
        collectives=[at(0, 500) | group, at(400, 500, card=2, id=first) | group],
        collective_arrivals=[arrival | {"waited_ns": 400}, arrival | {"card": 2, "waited_ns": 0}],
        comm_groups=[group | {"card": card, "kind": "tp", "size": size} for card in (1, 2)],
    )
    (row,) = section(dataset, "communication")["by_kind"]
    assert (row["kind"], row["wait_ns"], row["transit_ns"], row["is_partial"]) == ("tp", 400, transit, is_partial)


def test_an_older_dataset_is_not_warned_of_a_constant_skew(made):
    scene = launched([(100, 200)], [(141, 145)], [at(160, 250, name="aclrtSynchronizeDevice")])
    warning = {"severity": "warning", "code": "derive.before_launch", "message": "early", "count": 1}
    assert section(made(**scene, diagnostics=[warning]), "data")["diagnostics"] == []
    scene["api_calls"][-1] = at(160, 230, name="aclrtSynchronizeDevice")
    assert len(section(made(**scene, diagnostics=[warning]), "data")["diagnostics"]) == 1


def test_named_kernels_replace_the_vendors_figures_and_a_changed_name_is_read_again(tmp_path):
    def totals(**options):
        dataset = profetl.convert(folder_of(RANK0), tmp_path, form="text", to="parquet", workers=1, **options)
        return dataset.sql("""SELECT sum(computing_ns)::BIGINT AS computing, (
            SELECT sum(dur_ns)::BIGINT FROM kernels WHERE is_communication) AS named FROM steps""").to_pylist()[0]

    before, after = totals(), totals(comm_kernels="^MatMul")
    assert before["named"] is None
    assert before["computing"] - after["computing"] == pytest.approx(after["named"], abs=10)
    assert "no regular expression" in run("convert", folder_of(RANK0), "-o", tmp_path, "--comm-kernels", "(", status=2)


@pytest.mark.parametrize(("selection", "waited"), [({}, 700_000), ({"steps": "2"}, 300_000)])
def test_an_older_dataset_has_its_sends_paired_too(selection, waited, made, monkeypatch):
    def op(card, step, name, start, end):
        return at(start * 1000, end * 1000, card=card, step=step, op_type=name, is_p2p=True, comm_group="1")

    dataset = made(
        [{"align_method": "collectives"}] * 3,
        steps=[at(0, 10**6, card=card, step=step) for card in (1, 2, 3) for step in (1, 2)],
        collectives=[
            op(1, 1, "send", 400, 500),
            op(2, 1, "receive", 0, 520),
            op(2, 2, "send", 600, 990),
            op(3, 2, "receive", 900, 999),
        ],
        comm_groups=[{"card": n + 1, "comm_group": "1", "kind": "pp", "group_rank": n, "size": 3} for n in range(3)],
    )
    absent = Store.absent_columns
    monkeypatch.setattr(
        Store, "absent_columns", lambda s, table: absent(s, table) + ["skew_min_ns"] * (table == "cards")
    )
    assert dataset.summary(**selection)["captures"][0]["communication"]["wait_ns"] == waited
