//! The delivery benchmark runs, at a size that measures nothing.

use crate::batch::benchmarks::benchmark;

#[test]
fn the_delivery_benchmark_runs() {
    let table = benchmark("delivery --works 3 --samples 1 --other-objects 2 --idle-seconds 1");
    let ratio = |line: &str| line.rsplit(' ').next()?.parse::<f64>().ok();
    let ratios = table.lines().filter_map(ratio);
    assert_eq!(ratios.filter(|ratio| *ratio > 0.0).count(), 5, "{table}");
}
