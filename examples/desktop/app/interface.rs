//! The controls, and the four pictures.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use anywarp::{Device, DeviceInfo};
use egui::{Color32, Rect, Ui, pos2, vec2};

use crate::Result;
use crate::background::{Task, blocking};
use crate::graphics::Graphics;
use crate::media::{PICTURES, WEIGHTS, ends_in};
use crate::painter::VIEWS;
use crate::playback::{Pair, Settings, play};

pub struct Interface {
    graphics: Graphics,
    devices: Vec<DeviceInfo>,
    settings: Settings,
    /// What `playback` was last started with.
    started: Settings,
    listing: Task<Result<Vec<DeviceInfo>>>,
    dialog: Task<Vec<PathBuf>>,
    playback: Task<Result<()>>,
    shown: Rc<RefCell<Option<Pair>>>,
    error: Option<String>,
}

impl Interface {
    pub fn new(graphics: Graphics, context: &egui::Context) -> Self {
        context.set_theme(egui::Theme::Dark);
        Self {
            graphics,
            devices: Vec::new(),
            settings: Settings::default(),
            started: Settings::default(),
            listing: Task::new(blocking(|| Ok(Device::list()))),
            dialog: Task::NONE,
            playback: Task::NONE,
            shown: Rc::default(),
            error: None,
        }
    }

    pub fn pair(&self) -> Option<Pair> {
        self.shown.borrow().clone()
    }

    /// Takes files from the command line, a dialog or a drop. A picture joins one that is waiting for its partner.
    pub fn open(&mut self, paths: Vec<PathBuf>) {
        let (weights, files): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| ends_in(path, &WEIGHTS));
        self.settings.weights = weights.into_iter().next().or(self.settings.weights.take());
        match (&self.settings.files[..], &files[..]) {
            (_, []) => {}
            ([first], [second]) if ends_in(first, &PICTURES) && ends_in(second, &PICTURES) => {
                self.settings.files.extend(files)
            }
            _ => self.settings.files = files,
        }
    }

    pub fn show(&mut self, ui: &mut Ui) {
        self.advance(ui.ctx());
        egui::Panel::top("controls").show(ui, |ui| ui.horizontal_wrapped(|ui| self.controls(ui)));
        egui::Panel::bottom("status").show(ui, |ui| ui.horizontal_wrapped(|ui| self.status(ui)));
        egui::CentralPanel::default().show(ui, |ui| match self.pair() {
            Some(pair) => pictures(ui, &pair),
            None if self.playback.is_running() => {}
            None => drop(ui.centered_and_justified(|ui| ui.heading("Drop two pictures or a video here"))),
        });
    }

    fn advance(&mut self, context: &egui::Context) {
        let dropped = context
            .input(|input| input.raw.dropped_files.iter().map(|file| file.path().to_owned()).collect());
        self.open(dropped);
        if let Some(chosen) = self.dialog.advance(context) {
            self.open(chosen);
        }
        if let Some(Ok(devices)) = self.listing.advance(context) {
            self.devices = devices;
        }
        if self.settings != self.started && !self.settings.files.is_empty() {
            (self.started, self.error, self.shown) = (self.settings.clone(), None, Rc::default());
            // Dropping the old task drops its run, which cancels that.
            self.playback = Task::new(play(self.graphics.clone(), self.settings.clone(), self.shown.clone()));
        }
        if let Some(Err(error)) = self.playback.advance(context) {
            log::error!("{error}");
            self.error = Some(error.to_string());
        }
    }

    fn controls(&mut self, ui: &mut Ui) {
        if ui.button("Open…").clicked() {
            self.ask(rfd::AsyncFileDialog::new().set_title("Two pictures, or a video"));
        }
        let own = format!("The window's GPU: {}", self.graphics.device.adapter_info().name);
        let others = self
            .devices
            .iter()
            .map(DeviceInfo::to_string)
            .enumerate()
            .map(|(index, name)| (Some(index), name));
        let choices: Vec<_> = [(None, own)].into_iter().chain(others).collect();
        let current = &choices[self.settings.device.map_or(0, |index| index + 1)].1;
        egui::ComboBox::from_id_salt("device").width(400.0).selected_text(current).show_ui(ui, |ui| {
            for (device, name) in &choices {
                ui.selectable_value(&mut self.settings.device, *device, name);
            }
        });
        let weights = self.settings.weights.as_ref().and_then(|path| path.file_name());
        let current = weights.map_or("Built-in estimator".into(), |name| name.to_string_lossy().into_owned());
        egui::ComboBox::from_id_salt("weights").width(180.0).selected_text(current).show_ui(ui, |ui| {
            ui.selectable_value(&mut self.settings.weights, None, "Built-in estimator");
            if ui.selectable_label(false, "FlowNet2, PWC-Net or RAFT…").clicked() {
                self.ask(rfd::AsyncFileDialog::new().add_filter("Checkpoints", &WEIGHTS));
            }
        });
        if self.playback.is_running() {
            if ui.button("Stop").clicked() {
                self.playback = Task::NONE;
                log::info!("stopped");
            }
        } else if ui.add_enabled(!self.settings.files.is_empty(), egui::Button::new("Run again")).clicked() {
            self.started = Settings::default();
        }
    }

    fn ask(&mut self, dialog: rfd::AsyncFileDialog) {
        self.dialog =
            Task::new(async { dialog.pick_files().await.into_iter().flatten().map(PathBuf::from).collect() });
    }

    fn status(&self, ui: &mut Ui) {
        if self.playback.is_running() {
            ui.spinner();
        }
        match (&self.error, self.pair()) {
            (Some(error), _) => ui.colored_label(Color32::LIGHT_RED, error),
            (None, Some(pair)) => ui.strong(pair.summary),
            (None, None) => ui.label(if self.playback.is_running() { "Preparing…" } else { "" }),
        };
    }
}

fn pictures(ui: &Ui, pair: &Pair) {
    const CAPTION: f32 = 20.0;
    let (area, size) = (ui.max_rect(), vec2(pair.picture.width() as f32, pair.picture.height() as f32));
    let cell = area.size() / 2.0;
    let size = size * ((cell - vec2(6.0, CAPTION + 6.0)) / size).min_elem().max(0.0);
    for (index, name) in VIEWS.into_iter().enumerate() {
        let centre = area.min + cell * vec2(0.5 + (index % 2) as f32, 0.5 + (index / 2) as f32);
        let place = Rect::from_center_size(centre + vec2(0.0, CAPTION / 2.0), size);
        let whole = Rect::from_min_max(pos2(0.0, 0.0), pos2(1.0, 1.0));
        ui.painter().image(egui::TextureId::User(index as u64), place, whole, Color32::WHITE);
        let (font, colour) = (egui::FontId::proportional(14.0), ui.visuals().strong_text_color());
        ui.painter().text(place.left_top() - vec2(0.0, 3.0), egui::Align2::LEFT_BOTTOM, name, font, colour);
    }
}
