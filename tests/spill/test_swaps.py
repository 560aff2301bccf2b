"""Two pages swap frames if one of them is empty, and neither loses data by it."""

import pytest

import cudaretry
from tests.spill.kernels import Kernels
from tests.spill.paging_scene import ROOMY
from tests.spill.scene import PAGE, SPILL, in_forks, wait_for
from tests.spill.segment_scene import Segment
from tests.spill.vacancy_scene import Vacancy

pytestmark = pytest.mark.simulator


def test_a_swap_takes_no_new_frame_and_copies_one_way(guard):
    def program(sim):
        scene = Vacancy(sim)
        on_host = sim.host_bytes()
        scene.vacate()
        before, made = sim.host_traffic(), sim.calls("cuMemCreate")
        scene.hand_out(scene.left)
        assert sim.host_traffic() == before._replace(to_host=before.to_host + PAGE)
        assert (sim.host_bytes(), sim.calls("cuMemCreate")) == (on_host, made)
        scene.write(scene.left, PAGE)
        scene.check()

    guard.python(program, options=SPILL, env=ROOMY)


def test_a_page_that_has_given_its_host_frame_away_is_copied_out_though_unchanged(guard):
    def program(sim):
        scene = Vacancy(sim).vacate()
        scene.gpu.fill()
        before = sim.host_traffic().to_host
        assert scene.push_out() == 0
        assert sim.host_traffic().to_host == before + 2 * PAGE
        scene.check()

    guard.python(program, options=SPILL, env=ROOMY)


def test_a_page_with_a_backup_goes_back_to_that(guard):
    def program(sim):
        scene = Vacancy(sim)
        scene.use_both()
        scene.fetch(scene.rival)
        del scene.model[scene.left]
        scene.take_back(scene.left)
        scene.go_on()
        scene.hand_out(scene.left)
        before, unmapped = sim.host_traffic(), sim.calls("cuMemUnmap")
        assert scene.try_to_scan(scene.left, PAGE) == 0
        assert (sim.calls("cuMemUnmap") > unmapped, sim.host_traffic()) == (True, before)
        scene.check()

    guard.python(program, options=SPILL, env=ROOMY)


def test_pages_of_unequal_size_do_not_swap(guard):
    def program(sim):
        Vacancy(sim, is_unequal=True).vacate().use_both()

    guard.python(program, options=SPILL, env=ROOMY)


def test_a_frame_of_another_size_is_made_before_the_first_copy(guard):
    """The driver would wait for the copy."""

    def program(sim):
        scene = Segment(sim)
        kernels = Kernels(scene.gpu)
        scene.gpu.free([scene.early, scene.left])
        small, large = scene.new_block(1), scene.new_block(2)
        scene.send_all_away(room=3 * PAGE)
        for address in [scene.new_segment(1) for _ in range(3)]:
            scene.use_up(address)
        before = sim.host_traffic().to_device
        sim.hold("cuMemcpyDtoDAsync")
        mover = scene.gpu.in_thread(lambda: kernels.add(small, large, scene.stream))
        wait_for(sim.held, "the first copy")
        made = sim.calls("cuMemCreate")
        sim.release()
        mover.join()
        assert sim.host_traffic().to_device == before + 3 * PAGE
        assert sim.calls("cuMemCreate") == made

    guard.python(program, options=SPILL, env=ROOMY)


def test_a_page_that_began_in_host_ram_swaps_with_no_leak(guard):
    """Its frame has no alias yet."""

    def program(sim):
        scene = Vacancy(sim)
        unfill = scene.gpu.fill()
        cudaretry.configure(drain=False)
        block = scene.new_block()
        cudaretry.configure(drain=True)
        unfill()
        assert scene.fetch(block) == 0
        scene.check()
        scene.gpu.free([block, *scene.pages])
        scene.unmap(scene.rival)
        wait_for(lambda: not sim.host_bytes(), "the host frames to be released")

    guard.python(program, options=SPILL, env=ROOMY)


def free_the_empty_pages(scene):
    scene.gpu.free(list(scene.pages))
    scene.pages = ()


def map_the_rival_twice(scene):
    for handle in scene.handles[scene.rival]:
        scene.map_page(scene.gpu.get("cuMemAddressReserve", PAGE, 0, 0, 0), handle=handle)


def test_a_page_stays_if_its_partner_can_no_longer_move(guard):
    def program(sim):
        def once_paired(event):
            scene = Vacancy(sim)
            finish = scene.start_move("cuMemCreate")  # of the shared frames
            event(scene)
            finish()
            scene.use_both()

        in_forks(once_paired, [(free_the_empty_pages,), (map_the_rival_twice,)])

    guard.python(program, options=SPILL, env=ROOMY)
