import pytest

from sweeps.stats.design import metric_names

DIRECTIONS = {
    "min": """time_to_accuracy steps_to_accuracy errors_per_second errors/s timeToAccuracy epochs_until_90_acc
        tokens_to_target_accuracy flops_to_accuracy time_to_first_token_ms loss_at_max_accuracy failures_per_sec
        latency_at_max_throughput seconds_per_step loss_per_token avg_per_token_loss end_to_end_seconds
        host_to_device_ms speech_to_text_wer decode_per_token_ms val_loss loss/train fit_s peak_rss_bytes
        value_loss p99_latency memory_at_peak_throughput loss_on_test loss_before_training step_s""",
    "max": """accuracy_at_min_loss accuracy_at_10_seconds accuracy_after_1_epoch recall_at_5 tokens_per_second
        it/s samples/sec tokensPerSec tokenspersec tokens_per_sec_mean tokens_per_sec_per_gpu steps_per_ms
        tokens_per_gpu_sec bytes_per_second throughput_at_p99_latency image_to_text_recall episodic_return
        mean_per_class_accuracy out_of_domain_accuracy in_domain_accuracy test_acc gflops tokens/s
        tflops_per_gpu""",
    None: """score accuracy_drop neg_loss epoch_at_min_loss lr_at_best_accuracy epoch_of_best_loss std_accuracy
        throughput_std throughput_drop time_to_failure_seconds steps_to_divergence survival_time tokens_per_mb
        remaining_memory widgets_to_accuracy params_for_target_accuracy dropped_frames_per_second papers
        tokens_sec samples_s bandwidth_gb_s one_minus_accuracy total_flops flops_per_token""",
}


@pytest.mark.parametrize("mode", DIRECTIONS)
def test_a_name_gives_its_direction_or_none(mode):
    said = DIRECTIONS[mode].split()
    assert {name: metric_names.better(name) for name in said} == dict.fromkeys(said, mode)


def test_what_is_measured_comes_before_what_it_is_measured_at():
    kinds = {
        "time_to_accuracy": "time",
        "steps_to_accuracy": "other",
        "errors_per_second": "time",
        "accuracy_at_10_seconds": "quality",
        "accuracy_at_min_loss": "quality",
        "memory_at_peak_throughput": "memory",
        "end_to_end_seconds": "time",
        "loss_std": "quality",
    }
    assert {name: metric_names.kind_of(name) for name in kinds} == kinds
    assert metric_names.is_counter("global_step") and not metric_names.is_counter("accuracy_at_last_step")
    assert metric_names.is_counter("best_loss_epoch") and not metric_names.is_counter("train_loss_step")
