//! Gauges that are read afresh at each scrape, so that none outlives what it describes.

use holdfast_plan::gauges::Gauge;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use std::fmt;

struct Gauges<Read>(Read);

pub fn register_gauges(
    registry: &mut Registry,
    read: impl Fn() -> Vec<Gauge> + Send + Sync + 'static,
) {
    registry.register_collector(Box::new(Gauges(read)));
}

impl<Read> fmt::Debug for Gauges<Read> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Gauges")
    }
}

impl<Read: Fn() -> Vec<Gauge> + Send + Sync + 'static> Collector for Gauges<Read> {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Gauge { name, help, series } in self.0() {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                let value = i64::try_from(value).unwrap_or(i64::MAX);
                if labels.is_empty() {
                    metric.encode_gauge(&value)?;
                } else {
                    metric.encode_family(&labels)?.encode_gauge(&value)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_break_the_page() {
        let mut registry = Registry::default();
        register_gauges(&mut registry, || {
            let mut pools = Gauge::new("pools", "Pools.");
            pools.add(&[("path", "/a\"b\\\n")], u64::MAX);
            vec![pools, Gauge::single("leader", "Leads.", 1)]
        });
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
        let samples: Vec<_> = page.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(
            samples,
            [r#"pools{path="/a\"b\\\n"} 9223372036854775807"#, "leader 1"]
        );
    }
}
