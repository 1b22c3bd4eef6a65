"""The slow tests, most of them variants, that `make test` leaves to `make test-slow`."""

from fnmatch import fnmatchcase

# Each is matched against a test's name, with its parameters.
_PATTERNS = (
    "test_an_unmodified_script_gives_the_same_output?[me][uv]*",  # on the threaded schedulers
    "test_too_small_a_budget_fails_with_a_bound_and_advice_that_works?[cr]*",
    "test_the_masks_are_those_of_stock_with_no_unordered_access?[RSU]*",
    "test_a_cap_that_is_too_small_is_lifted_and_the_advice_runs?[dp]*",
    "test_a_twin_is_no_worse_than_stock?[124]*",
    "test_a_new_fault_is_shrunk_to_an_app_that_can_be_run_by_hand",
    "test_a_planted_fault_is_caught_and_blamed*",
    "test_a_correct_twin_passes_every_gate*",
    "test_the_examples_run?ci.md-simulated?",
    "test_device_frames_are_followed_too*objects*",
    "test_idle_memory_is_kept_while_late_allocations_are_checked",
    "test_a_late_allocation_and_a_failure_name_their_frame_and_line*numpy*",
    "test_each_bug_is_found_in_cuda_memory*event_based*",
    "test_a_twin_takes_no_more_memory_and_makes_no_more_calls*",
    "test_cupy_behaves_as_it_does_alone?served-*",
    "test_cupy_takes_what_it_takes_alone_and_is_counted?[taw]*",
    "test_tunes_budget_works_though_cupys_own_pool_was_measured?[mt]*",
    "test_the_libraries_keep_their_documented_settings?[ps]*",
    "test_a_failure_names_cupys_cache_and_a_budget_cures_it?its own?",
    "test_the_advice_for_a_pool_of_the_apps_own_is_a_limit",
    "test_small_arrays_after_large_ones_take_little_more_than_they_do_alone",
    "test_a_lagging_reader_sees_its_own_frame*PyTorch?",
    "test_an_app_is_served_whole_and_no_worse?[rft]*",
    "test_real_kernels_give_the_same_bytes?[rft]*",
    "test_a_crash_or_a_hang_loses_one_test_and_leaves_its_stack?-n2?",
    "test_what_is_missing_is_named_and_its_fix_works?cuda_nvrtc*",
    "test_the_examples_run?sizing.md-simulated?",
    "test_the_examples_run?README.md-simulated?",
    "test_a_condition_gets_what_it_waits_for?simulated?",
    "test_random_graphs_with_less_room_deliver_or_explain",
    "test_the_examples_run?gpu.md-simulated?",
    "test_the_install_compiles_the_samples_kernels_with_no_toolkit",
    "test_with_room_for_two_frames_5000_arrive_in_order?[me]*",
    "test_an_unbounded_allocator_is_given_a_budget_and_pooled",
    "test_a_tuned_budget_needs_no_free_for_frames_of_two_sizes",
    "test_an_app_that_kept_many_arrays_exits?cupy*",
    "test_a_burst_of_arrays_goes_back_with_no_further_request?options1?",
    "test_two_blocks_are_advised_where_two_suffice",
    "test_random_*_break_no_rule",
    "test_each_part_of_the_engine_works_alone",  # which shares their build of the engine
    "test_valgrind_sees_a_write_outside_a_live_block",
)


def is_slow(name):
    return any(fnmatchcase(name, pattern) for pattern in _PATTERNS)
