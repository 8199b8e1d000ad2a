//! Times a model whose sizes depend on its data: all its segments, and the host's work between them.

use std::time::{Duration, Instant};

use super::report::{Summary, Times};
use super::{Bench, needs_more};
use crate::api::device::Device;
use crate::api::onnx::{Model, Session};
use crate::base::error::{Error, Result};
use crate::runtime::fallback::Fallback;
use crate::runtime::verify::Whole;
use crate::runtime::workload::{WholeModel, Workload};

impl Bench<'_> {
    pub(super) fn time_segments(
        &self,
        first: &Workload,
        WholeModel { path, inputs }: &WholeModel,
        duration: Duration,
    ) -> Result<Times> {
        let (engine, peak) = (self.subject.engine.clone()?, self.peak.clone()?);
        let device = Device::on(Fallback::of(engine.clone(), std::iter::empty(), &self.options));
        let model = Model::open(&device, path)?.precision(first.graph.precision);
        let call = || {
            let start = Instant::now();
            model.run(inputs).map(|_| start.elapsed())
        };
        let (setup, session) = (call()?, Session(&model, inputs));

        // Each segment is checked on its own inputs. A score near a threshold could change the sizes of a second whole run.
        let found = session.verify_segments()?;
        let error = found.as_ref().map_or(0.0, |found| {
            let (Whole::FlowDifference(error) | Whole::OutputDifference(error)) = found.whole;
            error
        });
        if let Some(found) = found.filter(|found| !found.agrees) {
            return Err(Error::device(match found.first_difference {
                Some(wrong) => format!("wrong result: {}: {}", wrong.layer, wrong.detail),
                None => format!("wrong result: off by {error:.1e} of the largest value"),
            }));
        }
        let layers = session.profile()?.layers;
        let (gflop, gb) = layers.iter().fold((0.0, 0.0), |(gflop, gb), one| (gflop + one.gflop, gb + one.gb));

        let (start, mut totals) = (Instant::now(), Vec::new());
        while needs_more(totals.len(), start, duration) {
            totals.push(call()?);
        }
        let total = Summary::of(&totals).unwrap_or_default();
        let seconds = total.median_ms / 1e3;
        Ok(Times {
            error,
            tuned: self.tuning.find(engine.as_ref(), &first.graph).is_some_and(|entry| !entry.has_failed()),
            precision: engine.precision(&first.graph),
            runs: totals.len(),
            setup_ms: 1e3 * setup.as_secs_f64(),
            total,
            transfer: None,
            compute: total,
            timestamps: false,
            gflops: gflop / seconds,
            gbps: gb / seconds,
            peak_share: 1e9 * (gflop / peak.flops).max(gb / peak.bytes) / seconds,
        })
    }
}
