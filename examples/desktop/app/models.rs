//! Choosing the model, and downloading one that has a name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anywarp::{FlowModel, OnnxFlow, download};
use egui::Ui;
use parking_lot::Mutex;

use crate::Result;
use crate::background::{Task, blocking};
use crate::media::{WEIGHTS, ends_in};

/// What an ONNX network may take for black and white.
const RANGES: [[f32; 2]; 3] = [[0.0, 255.0], [0.0, 1.0], [-1.0, 1.0]];

/// A file on this machine.
#[derive(Clone, PartialEq)]
pub struct Weights {
    path: PathBuf,
    /// As the user chose it.
    name: String,
    range: Option<[f32; 2]>,
}

impl Weights {
    pub fn open(&self) -> Result<FlowModel> {
        let options = match self.range {
            Some([black, white]) => OnnxFlow::new().range(white - black).mean([-black; 3]),
            None if self.is_onnx() => {
                return Err(
                    "an ONNX file does not say which range of values it takes: choose that above".into()
                );
            }
            None => OnnxFlow::new(),
        };
        Ok(FlowModel::open_with(&self.path, &options)?)
    }

    fn is_onnx(&self) -> bool {
        ends_in(Path::new(&self.name), &["onnx"])
    }
}

/// Whether something that the user gave is a model, and not a picture or a video.
pub fn is_model(path: &Path) -> bool {
    ends_in(path, &WEIGHTS) || download::models().iter().any(|model| path == Path::new(model.name))
}

/// Weights on their way. Dropping it stops the download, which then leaves no file.
pub struct Fetch {
    name: String,
    /// The bytes that have arrived, and all of them.
    progress: Arc<Mutex<(u64, Option<u64>)>>,
    pub task: Task<Result<Weights>>,
}

impl Fetch {
    /// Takes a model's name or a file. Only a name that is not yet cached uses the network.
    pub fn start(chosen: PathBuf) -> Self {
        let name = chosen.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let progress = Arc::new(Mutex::new((0, None)));
        let (own_name, own_progress) = (name.clone(), progress.clone());
        let task = Task::new(blocking(move || {
            let path = download::fetch(chosen, |done, total| *own_progress.lock() = (done, total))?;
            Ok(Weights { path, name: own_name, range: None })
        }));
        Self { name, progress, task }
    }

    pub fn show(&self, ui: &mut Ui) {
        let (done, total) = *self.progress.lock();
        let megabytes = |bytes: u64| bytes as f32 / 1e6;
        let of = total.map_or(String::new(), |total| format!(" of {:.1}", megabytes(total)));
        let text = match (done, total) {
            (0, None) => format!("Looking for {}…", self.name),
            _ => format!("Downloading {}: {:.1}{of} MB", self.name, megabytes(done)),
        };
        log::debug!("{text}");
        let share = total.map_or(0.0, |total| done as f32 / total.max(1) as f32);
        ui.add(egui::ProgressBar::new(share).desired_width(360.0).text(text));
        ui.ctx().request_repaint_after_secs(0.1);
    }
}

pub enum Choice {
    Builtin,
    Named(&'static str),
    File,
}

/// The list of models and, for an ONNX file, of ranges.
pub fn choose(ui: &mut Ui, weights: &mut Option<Weights>) -> Option<Choice> {
    let (current, mut choice) = (weights.as_ref().map(|weights| weights.name.as_str()), None);
    let list = egui::ComboBox::from_id_salt("weights").width(150.0);
    list.selected_text(current.unwrap_or("Built-in estimator")).show_ui(ui, |ui| {
        if ui.selectable_label(current.is_none(), "Built-in estimator").clicked() {
            choice = Some(Choice::Builtin);
        }
        for model in download::models() {
            let cost =
                model.cached().map_or(format!("downloads {} MB", model.megabytes), |_| "cached".into());
            let entry = ui.selectable_label(current == Some(model.name), format!("{} ({cost})", model.name));
            if entry
                .on_hover_text(format!("{}, {}\n{}", model.network, model.licence, model.source()))
                .clicked()
            {
                choice = Some(Choice::Named(model.name));
            }
        }
        if ui.selectable_label(false, "A checkpoint or ONNX file…").clicked() {
            choice = Some(Choice::File);
        }
    });
    if let Some(Weights { range, .. }) = weights.as_mut().filter(|weights| weights.is_onnx()) {
        let text = |[black, white]: [f32; 2]| format!("{black} to {white}");
        let current = range.map_or("Range".into(), text);
        egui::ComboBox::from_id_salt("range").width(80.0).selected_text(current).show_ui(ui, |ui| {
            for one in RANGES {
                ui.selectable_value(range, Some(one), text(one));
            }
        });
    }
    choice
}
