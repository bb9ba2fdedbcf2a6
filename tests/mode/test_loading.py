"""How rows are loaded changes nothing that is drawn."""

import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    Sampler,
    Subset,
    WeightedRandomSampler,
    get_worker_info,
)

from samebits import digest, exact

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

WORKERS = [{}, {"num_workers": 1}, {"num_workers": 3, "persistent_workers": True}]


class Noisy(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, row):
        return 100 * row + torch.rand(3)


class Eager(Sampler):
    def __iter__(self):
        return iter(torch.randperm(8).tolist())


class Lazy(Sampler):
    def __iter__(self):
        return (torch.randint(8, (2,)).tolist() for _ in range(4))


LOADERS = {
    "in order": lambda: {"batch_size": 2},
    "shuffled": lambda: {"batch_size": 2, "shuffle": True},
    "own generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
    "sampler's generator": lambda: {
        "sampler": RandomSampler(range(8), generator=torch.Generator())
    },
    "weighted": lambda: {"batch_size": 2, "sampler": WeightedRandomSampler([1] * 8, 8)},
    "batch sampler": lambda: {"batch_sampler": BatchSampler(RandomSampler(range(8)), 2, False)},
    "eager sampler": lambda: {"batch_size": None, "sampler": Eager()},
    "lazy sampler": lambda: {"batch_sampler": Lazy()},
}


def epoch(loader):
    return torch.cat([x.view(-1, 3) for x in loader])


@pytest.mark.parametrize("name", LOADERS)
def test_workers_change_nothing_and_no_draw_repeats(name):
    def run(workers):
        with exact():
            loader = DataLoader(Subset(Noisy(), range(8)), **LOADERS[name](), **workers)
            next(iter(loader))  # a pass that is left early, while workers have run ahead
            dropped = [torch.dropout(x, 0.5, True) for x in loader]
            return epoch(loader), epoch(loader), dropped

    first, *others = map(run, WORKERS)
    assert {digest({"": found}) for found in others} == {digest({"": first})}
    assert len(torch.cat(first[:2]).unique()) == 48
    assert (first[0] // 100).equal(first[1] // 100) == (name == "in order")


@pytest.mark.parametrize("name", ["shuffled", "own generator"])
def test_validation_moves_none_of_trainings_draws(name):
    def trained(validate):
        with exact():
            loader = DataLoader(Noisy(), **LOADERS[name]())
            return digest({"": [(epoch(loader), validate(), torch.rand(2))[::2] for _ in range(3)]})

    def shuffled():
        with torch.no_grad():
            epoch(DataLoader(Noisy(), shuffle=True))

    ways = [lambda: None, lambda: epoch(DataLoader(Noisy())), shuffled]
    assert len({*map(trained, ways)}) == 1


def test_validation_moves_no_augmentation_of_rows_in_a_fixed_order():
    def trained(passes):
        with exact():
            found = []
            for _ in range(3):
                found.append(epoch(DataLoader(Noisy())))
                for _ in range(passes):
                    epoch(DataLoader(Subset(Noisy(), range(3))))
            return digest({"": found})

    assert trained(0) == trained(2)


def test_two_loaders_side_by_side_and_repeated_evaluations_draw_apart():
    for shuffle in (False, True):
        with exact(), torch.no_grad():
            pairs = zip(*(DataLoader(Noisy(), shuffle=shuffle) for _ in range(2)), strict=True)
            assert len(torch.cat([*map(torch.cat, pairs)]).unique()) == 48


@pytest.mark.parametrize("name", ["in order", "shuffled"])
def test_a_restored_state_or_seed_gives_the_same_pass(name):
    with exact(5):
        first = epoch(DataLoader(Noisy(), **LOADERS[name]()))
        torch.rand(1)
        state, second = torch.get_rng_state(), epoch(DataLoader(Noisy(), **LOADERS[name]()))
        torch.manual_seed(5)
        assert epoch(DataLoader(Noisy(), **LOADERS[name]())).equal(first)
    with exact(6):
        torch.set_rng_state(state)
        assert epoch(DataLoader(Noisy(), **LOADERS[name]())).equal(second)


class Shards(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for start in (0, 6):
            yield from (start + torch.randperm(6))[worker.id :: worker.num_workers].tolist()


class Seeded(IterableDataset):
    def __iter__(self):
        torch.manual_seed(7)
        return (torch.rand(3) for _ in range(6))


def test_a_stream_keeps_the_seed_that_it_or_its_worker_is_given():
    with exact():
        shared = DataLoader(
            Shards(), 2, num_workers=2, worker_init_fn=lambda _: torch.manual_seed(3)
        )
        assert sorted(torch.cat([*shared]).tolist()) == list(range(12))
        assert epoch(DataLoader(Seeded(), 2)).equal(epoch(DataLoader(Seeded(), 3)))


def test_the_state_holds_the_count_of_passes_that_drew_nothing():
    with exact():
        loader, found = DataLoader(Noisy()), []
        for _ in range(3):
            found.append(epoch(loader))
            with torch.random.fork_rng([]):
                torch.manual_seed(1)
        state, fourth = torch.get_rng_state(), epoch(loader)
    assert len(torch.cat([*found, fourth]).unique()) == 96
    with exact(9):
        torch.set_rng_state(state)
        assert epoch(loader).equal(fourth)
    plain = torch.Generator().set_state(state)
    assert plain.get_state().equal(torch.Generator().manual_seed(0).get_state())
