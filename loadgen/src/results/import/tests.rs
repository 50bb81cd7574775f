use super::{import_run, wrk};
use crate::results::hdr::{Unit, format_hlog};
use crate::results::run::Run;

const TABLE: &str = "Value Percentile TotalCount 1/(1-Percentile)\n\n\
    1.000 0.000000 1 1.00\n2.000 0.500000 50 2.00\n8.000 1.000000 100 inf\n#[Mean = 5.0]\n";
const CSV_TABLE: &str = "\"Value\",\"Percentile\",\"TotalCount\",\"1/(1-Percentile)\"\n\
    1.000,0.000000000000,1,1.00\n2.000,0.500000000000,50,2.00\n8.000,1.000000000000,100,Infinity\n";
const VEGETA_TABLE: &str = "Value(us)  Percentile  TotalCount  1/(1-Percentile)\n\
    1.000000  0.000000  0  1.000000\n2.000000  0.500000  50  2.000000\n\
    8.000000  0.999999  100  999999.999971\n8.000000  1.000000  100  10000000.000000\n";

fn import_table() -> Run {
    import_run(TABLE, Some(Unit::Us)).unwrap()
}

fn format_error(text: &str) -> String {
    format!("{:#}", import_run(text, Some(Unit::Ms)).unwrap_err())
}

fn format_wrk2_output(summary: &str) -> String {
    format!("Running 30s test\n  {}:\n{TABLE}------\n{summary}", wrk::TABLE_HEADING)
}

/// Formats a log of 100 calls for each of `times`, which are its first two columns.
fn format_log(times: &[&str]) -> String {
    let histogram = import_table().total.histograms.latency.encode();
    times.iter().map(|times| format!("{times},8,{histogram}\n")).collect()
}

#[test]
fn table_without_unit_requires_the_unit_option() {
    assert!(import_run(TABLE, None).unwrap_err().to_string().contains("--unit"));
    let run = import_table();
    let latency = &run.total.histograms.latency;
    assert_eq!((latency.count(), latency.at_quantile(0.5)), (100, 2000.0));
    assert!(!run.are_failures_known());
}

#[test]
fn percentiles_between_rows_are_interpolated() {
    let latency = import_table().total.histograms.latency;
    assert!((latency.at_quantile(0.75) / 5000.0 - 1.0).abs() < 0.01);
}

#[test]
fn table_dialects_give_the_same_percentiles() {
    let dialects = [
        (CSV_TABLE.into(), Unit::Us),
        (CSV_TABLE.replace(",50,", ",50.0,"), Unit::Us),
        (
            format!("title;;\n{}", CSV_TABLE.replace(',', ";").replace('\n', "\r\n;;;\r\n")),
            Unit::Us,
        ),
        (TABLE.replace(' ', "\t").replace("\tinf", ""), Unit::Us),
        (TABLE.replace("8.000 1", "7.999 1.000000 99 2097152.00\n8.000 1"), Unit::Us),
        // The header's unit overrides the option.
        (VEGETA_TABLE.into(), Unit::S),
    ];
    for (text, unit) in dialects {
        let latency = import_run(&text, Some(unit)).unwrap().total.histograms.latency;
        assert_eq!((latency.count(), latency.at_quantile(0.5)), (100, 2000.0), "{text}");
        assert!((latency.max() / 8000.0 - 1.0).abs() < 1e-3, "{text}");
    }
}

#[test]
fn unusable_files_are_refused_with_the_cause() {
    let log = format_log(&["0,1", "1,1"]);
    let cases = [
        (TABLE.replace("2.000", "2,000"), "line 4: '2,000'"),
        (TABLE.replace(" 50 ", " 5.000 "), "'5.000' is not a count"),
        (CSV_TABLE.replace(",100,", ",\"100,000\","), "line 4 has more cells than the header"),
        (TABLE.replace("0.500000", "50.00000"), "not a fraction"),
        (TABLE.replace("Value Percentile", "Percentile Value"), "in that order"),
        (TABLE[..TABLE.find("8.000").unwrap()].into(), "truncated"),
        (TABLE.repeat(2), "line 7 starts the table of another run"),
        ("  100 requests in 1.00s, 1MB read\nRequests/sec: 100.00\n".into(), "wrk2 with --latency"),
        (log.repeat(2), "line 3 starts before the previous interval"),
        (log.replace("HIST", "DHIST"), "DoubleHistogram"),
        (log.replace("HISTF", "HISTI"), "older than V2"),
        (log.replace("1,1,", "Tag=a,1,1,"), "different series"),
        (log.replace("0,1,", "0,000,1,000,"), "line 1: expected start,length,max,histogram"),
    ];
    for (text, cause) in cases {
        assert!(format_error(&text).contains(cause), "{cause}: {}", format_error(&text));
    }
}

#[test]
fn interval_log_round_trips_and_errors_name_the_line() {
    let run = Run { seconds: 1.5, started: 1.8e9, ..import_table() };
    let log = format_hlog(&run);
    assert_eq!(
        log.lines().nth(4).unwrap(),
        format!("0.000,1.500,0.008,{}", run.total.histograms.latency.encode())
    );
    let parsed = import_run(&log, None).unwrap();
    assert_eq!((parsed.started, parsed.seconds), (1.8e9, 1.5));
    assert_eq!(parsed.total.histograms.latency, run.total.histograms.latency);
    assert!(format_error(&format!("{log}1.500,x\n")).starts_with("line 6:"));
}

#[test]
fn timestamp_dialects_give_the_same_rate() {
    for times in [
        ["0.000,2.000", "2.000,2.000", "4.000,2.000"],
        ["0,2", "2,2", "4,2"],
        ["Tag=a,10,2", "Tag=a,12,2", "Tag=a,14,2"],
        ["1800000000,2", "1800000002,2", "1800000004,2"],
        ["0,2", "2,4", "4,6"],
        ["1800000000,1800000002", "1800000002,1800000004", "1800000004,1800000006"],
        ["1800000000000,2000", "1800000002000,2000", "1800000004000,2000"],
    ] {
        let run = import_run(&format_log(&times), Some(Unit::Ns)).unwrap();
        assert_eq!((run.seconds, run.total.qps), (6.0, 50.0), "{times:?}");
    }
}

#[test]
fn wrk2_summary_gives_the_rate_and_the_errors() {
    let import = |errors: &str| {
        let summary = format!("  200 requests in 20.00s, 1MB read\n{errors}Requests/sec:  10.00\n");
        import_run(&format_wrk2_output(&summary), Some(Unit::S)).unwrap()
    };
    let run = import("");
    assert!((run.total.histograms.latency.max() / 8e6 - 1.0).abs() < 1e-3);
    assert_eq!((run.total.qps, run.seconds, run.total.counts.failed()), (10.0, 20.0, 0));
    assert!(run.are_failures_known() && run.warnings.is_empty());

    let run = import("  Non-2xx or 3xx responses: 180\n");
    assert_eq!((run.total.counts.ok, run.total.counts.errors), (10, 90));
    assert!(run.are_failures_known() && run.warnings[0].starts_with("180 of wrk2's 200"));

    let run = import("  Socket errors: connect 0, read 3, write 0, timeout 7\n");
    assert!(!run.are_failures_known() && run.warnings[0].contains("timeout 7"));

    let truncated = import_run(&format_wrk2_output("  200 requests in 20.00s\n"), None).unwrap();
    assert!(!truncated.are_failures_known());
}

#[test]
fn wrk2_uncorrected_table_is_ignored() {
    let second_table = format!("{}\n{}", wrk::UNCORRECTED_HEADING, TABLE.replace("8.000", "3.000"));
    let run = import_run(&format_wrk2_output(&second_table), None).unwrap();
    assert!((run.total.histograms.latency.max() / 8e6 - 1.0).abs() < 1e-3);
}
