//! Comparison results for synthetic runs with known distributions.

use fastrand::Rng;

use super::comparison::Comparison;
use super::metric::Metric;
use super::run_group::RunGroup;
use super::statistics::{ComparisonResult, Estimate, compute_difference, student_t_99};
use crate::results::histogram::Histogram;
use crate::results::run::{
    CallStatistics, Counts, Interval, MethodStatistics, Run, UserStatistics,
};
use crate::units::Percentile;

/// Generates a one-second interval of latencies near `nanos`, with an exponential tail.
fn generate_interval(random: &mut Rng, second: u32, nanos: f64) -> Interval {
    let mut latency = Histogram::default();
    for _ in 0..200 {
        latency.record_n((nanos * (1.0 - 0.1 * (1.0 - random.f64()).ln())) as u64, 1);
    }
    let counts = Counts { ok: 200, ..Counts::default() };
    Interval { start: second.into(), seconds: 1.0, counts, latency: latency.into() }
}

fn build_run(intervals: Vec<Interval>) -> Run {
    let mut run = Run::default();
    run.total.histograms.latency = Interval::sum(&intervals).latency.unpack();
    Run { intervals, ..run }
}

/// Generates `runs` runs whose latencies deviate from `nanos` by up to the fraction `drift`.
fn generate_group(random: &mut Rng, runs: usize, nanos: f64, drift: f64) -> RunGroup {
    let mut run = || {
        let level = nanos * (1.0 + drift * (2.0 * random.f64() - 1.0));
        build_run((0..5).map(|second| generate_interval(random, second, level)).collect())
    };
    let mut group = RunGroup::new(run());
    for _ in 1..runs {
        group.add(run());
    }
    group
}

fn compare_percentile(base: &RunGroup, other: &RunGroup, percentile: f64) -> ComparisonResult {
    let metric = Metric::Latency(Percentile(percentile));
    let [base, other] = [base, other].map(|group| Estimate::new(group, metric).unwrap());
    compute_difference(metric, &base, &other, 0.15).verdict
}

#[test]
fn t_critical_values_match_the_reference_table() {
    for (degrees, expected) in
        [(f64::NAN, 9.925), (2.0, 9.925), (4.9, 4.604), (20.0, 2.845), (f64::INFINITY, 2.617)]
    {
        assert!((student_t_99(degrees) - expected).abs() < 1e-3, "{degrees}");
    }
}

#[test]
fn single_runs_distinguish_a_30_percent_change_from_drift() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..5 {
        let [base, same, slow] =
            [1e6, 1e6, 1.3e6].map(|nanos| generate_group(random, 1, nanos, 0.05));
        assert_eq!(compare_percentile(&base, &same, 50.0), ComparisonResult::NotDistinguishable);
        assert_eq!(compare_percentile(&base, &same, 99.0), ComparisonResult::NotDistinguishable);
        assert_eq!(compare_percentile(&base, &slow, 50.0), ComparisonResult::Worse);
        assert_eq!(compare_percentile(&slow, &base, 50.0), ComparisonResult::Better);
    }
}

#[test]
fn repeated_runs_use_the_measured_variance() {
    let random = &mut Rng::with_seed(2);
    let [steady, slightly_slow] = [1e6, 1.06e6].map(|nanos| generate_group(random, 5, nanos, 0.01));
    assert_eq!(compare_percentile(&steady, &slightly_slow, 50.0), ComparisonResult::Worse);
    let [erratic, also_erratic] = [1e6, 1.2e6].map(|nanos| generate_group(random, 4, nanos, 0.5));
    assert_eq!(
        compare_percentile(&erratic, &also_erratic, 50.0),
        ComparisonResult::NotDistinguishable
    );
}

#[test]
fn latency_spike_is_not_significant_but_stall_is() {
    let random = &mut Rng::with_seed(3);
    let [steady, spike, stall] = [5e4, 5e6, 9e8].map(|worst| {
        let intervals = (0..10)
            .map(|second| generate_interval(random, second, if second == 4 { worst } else { 5e4 }));
        RunGroup::new(build_run(intervals.collect()))
    });
    assert_eq!(compare_percentile(&steady, &spike, 99.0), ComparisonResult::NotDistinguishable);
    assert_eq!(compare_percentile(&steady, &stall, 99.0), ComparisonResult::Worse);
    let text = Comparison::new(vec![steady, stall], &[], 0.15).to_text();
    assert!(text.contains("a long stall") && !text.contains("too few samples"), "{text}");
}

#[test]
fn failures_affect_only_percentiles_among_failed_calls() {
    let random = &mut Rng::with_seed(5);
    let [base, mut failing] = [2e6, 1e6].map(|nanos| generate_group(random, 1, nanos, 0.0));
    failing.runs[0].total.counts = Counts { ok: 900, timeouts: 100, ..Counts::default() };
    assert_eq!(compare_percentile(&base, &failing, 90.0), ComparisonResult::Better);
    assert_eq!(compare_percentile(&base, &failing, 91.0), ComparisonResult::Worse);
    assert_eq!(compare_percentile(&failing, &base, 91.0), ComparisonResult::NotDistinguishable);
}

#[test]
fn percentile_with_too_few_samples_is_not_distinguishable() {
    let random = &mut Rng::with_seed(4);
    let [base, slow] = [1e6, 2e6].map(|nanos| generate_group(random, 1, nanos, 0.0));
    assert_eq!(compare_percentile(&base, &slow, 99.5), ComparisonResult::Worse);
    assert_eq!(compare_percentile(&base, &slow, 99.99), ComparisonResult::NotDistinguishable);
}

/// Generates a run in which each of `levels` is the name and the latency of a method and of a user.
fn generate_mixed_run(random: &mut Rng, levels: &[(&str, f64)]) -> Run {
    let mut run = build_run((0..5).map(|second| generate_interval(random, second, 1e6)).collect());
    for &(name, nanos) in levels {
        let Interval { counts, latency, .. } = generate_interval(random, 0, nanos);
        let mut outcome = CallStatistics { counts, no_effect: Some(7), ..Default::default() };
        outcome.histograms.latency = latency.unpack();
        run.methods.push(MethodStatistics { name: name.into(), outcome });
        run.users.push(UserStatistics {
            name: name.into(),
            counts,
            qps: 1.0,
            latency_us: None,
            latency,
        });
    }
    run
}

#[test]
fn each_method_and_user_gets_a_verdict_from_all_runs() {
    let random = &mut Rng::with_seed(6);
    let mut generate = |runs: [&[(&str, f64)]; 3]| {
        let mut group = RunGroup::new(generate_mixed_run(random, runs[0]));
        for levels in &runs[1..] {
            group.add(generate_mixed_run(random, levels));
        }
        group
    };
    let base = generate([&[("same", 1e6), ("slower", 1e6), ("erratic", 1e6), ("old", 1e6)]; 3]);
    // Judged by its first run alone, `erratic` would be worse.
    let other = generate([
        &[("same", 1e6), ("slower", 2e6), ("erratic", 3e6)],
        &[("erratic", 1e6), ("same", 1e6), ("slower", 2e6)],
        &[("same", 1e6), ("slower", 2e6), ("erratic", 0.9e6), ("new", 1e6)],
    ]);
    let comparison = Comparison::new(vec![base, other], &[], 0.15);
    let json: serde_json::Value = serde_json::from_str(&comparison.to_json()).unwrap();
    for key in ["methods", "users"] {
        let entries = json["sides"][1][key].as_array().unwrap();
        let verdicts: Vec<_> = entries.iter().map(|entry| entry["verdict"].as_str()).collect();
        let same = Some("not distinguishable");
        assert_eq!(verdicts, [same, Some("worse"), same, None], "{key}");
        assert_eq!(entries[1]["calls"]["ok"], 600);
    }
    assert_eq!(json["sides"][1]["methods"][1]["no_effect"], 21);
    assert!(json["sides"][1]["no_effect"].is_null());
    let text = comparison.to_text();
    let rows: Vec<_> = text.lines().filter(|line| line.starts_with("  slower")).collect();
    assert!(rows.len() == 2 && rows.iter().all(|row| row.ends_with("worse")), "{text}");
    assert_eq!(text.matches("only in").count(), 4, "{text}");
}

#[test]
fn latency_spike_in_a_single_run_is_no_verdict_on_its_methods() {
    let random = &mut Rng::with_seed(7);
    let groups = [5e4, 5e6].map(|worst| {
        let intervals = (0..10)
            .map(|second| generate_interval(random, second, if second == 4 { worst } else { 5e4 }));
        let mut run = build_run(intervals.collect());
        run.total.counts.ok = 2000;
        run.methods.push(MethodStatistics { name: "only".into(), outcome: run.total.clone() });
        RunGroup::new(run)
    });
    let comparison = Comparison::new(groups.into(), &[], 0.15);
    let result = comparison.breakdowns[0].entries[0].get_result(1);
    assert_eq!(result, Some(ComparisonResult::NotDistinguishable));
}

#[test]
fn suggested_runs_usually_make_a_real_change_significant() {
    let random = &mut Rng::with_seed(8);
    let metric = Metric::Latency(Percentile(50.0));
    let mut generate_run = |nanos: f64| {
        let mut run = Run::default();
        run.total.histograms.latency.record_n((nanos * (0.92 + 0.16 * random.f64())) as u64, 1000);
        run
    };
    let compare = |groups: &[RunGroup; 2]| {
        let [base, other] = groups.each_ref().map(|group| Estimate::new(group, metric).unwrap());
        compute_difference(metric, &base, &other, 0.15)
    };
    let levels = [1e6, 1.1e6];
    let mut verdicts = Vec::new();
    for trial in 0..20 {
        let mut groups = levels.map(|nanos| RunGroup::new(generate_run(nanos)));
        let mut add_runs = |groups: &mut [RunGroup; 2], count| {
            for (group, nanos) in groups.iter_mut().zip(levels) {
                for _ in 0..count {
                    group.add(generate_run(nanos));
                }
            }
        };
        add_runs(&mut groups, 2 * (trial % 2));
        if let Some(count) = compare(&groups).more_runs {
            add_runs(&mut groups, count);
            verdicts.push(compare(&groups).verdict);
        }
    }
    let worse_count =
        verdicts.iter().filter(|verdict| **verdict == ComparisonResult::Worse).count();
    assert!(verdicts.len() >= 10 && 2 * worse_count > verdicts.len(), "{verdicts:?}");
}

#[test]
fn text_says_how_many_more_runs_would_tell() {
    let random = &mut Rng::with_seed(9);
    for (nanos, expected) in [(1.1e6, "more runs for p50 +"), (1e6, "over 100 runs")] {
        let groups = [1e6, nanos].map(|nanos| generate_group(random, 1, nanos, 0.0));
        let text = Comparison::new(groups.into(), &[], 0.15).to_text();
        assert!(text.contains(expected), "{text}");
    }
}
