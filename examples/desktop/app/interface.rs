//! The controls, and the four pictures.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use anywarp::{Device, DeviceInfo};
use egui::{Color32, Rect, Ui, pos2, vec2};

use crate::Result;
use crate::background::{Task, blocking};
use crate::graphics::Graphics;
use crate::legend;
use crate::media::{PICTURES, WEIGHTS, ends_in};
use crate::models::{self, Choice, Fetch};
use crate::painter::VIEWS;
use crate::playback::{Pair, Settings, play, save};

pub struct Interface {
    graphics: Graphics,
    devices: Vec<DeviceInfo>,
    settings: Settings,
    /// What `playback` was last started with.
    started: Settings,
    listing: Task<Result<Vec<DeviceInfo>>>,
    dialog: Task<Vec<PathBuf>>,
    playback: Task<Result<()>>,
    fetch: Option<Fetch>,
    saving: Task<Result<Option<PathBuf>>>,
    shown: Rc<RefCell<Option<Pair>>>,
    wheel: egui::TextureHandle,
    /// Why `playback` ended.
    error: Option<String>,
    /// How the last download or save went, until the user dismisses it or starts another.
    notice: Option<Result<String>>,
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
            fetch: None,
            saving: Task::NONE,
            shown: Rc::default(),
            wheel: legend::wheel(context),
            error: None,
            notice: None,
        }
    }

    pub fn pair(&self) -> Option<Pair> {
        self.shown.borrow().clone()
    }

    /// Takes files from the command line, a dialog or a drop. A picture joins one that is waiting for its partner.
    pub fn open(&mut self, paths: Vec<PathBuf>) {
        let (weights, files): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| models::is_model(path));
        if let Some(weights) = weights.into_iter().next() {
            (self.fetch, self.notice) = (Some(Fetch::start(weights)), None);
        }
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
        if self.fetch.is_some() || self.notice.is_some() {
            egui::Panel::bottom("notice").show(ui, |ui| ui.horizontal_wrapped(|ui| self.notice(ui)));
        }
        if let Some(pair) = self.pair() {
            let panel = egui::Panel::bottom("legend").exact_size(legend::HEIGHT).resizable(false);
            panel.show(ui, |ui| legend::show(ui, &self.wheel, &pair));
        }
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
        if let Some(fetched) = self.fetch.as_mut().and_then(|fetch| fetch.task.advance(context)) {
            self.fetch = None;
            match fetched {
                Ok(weights) => self.settings.weights = Some(weights),
                Err(error) => self.report(Err(error)),
            }
        }
        if let Some(saved) = self.saving.advance(context).and_then(Result::transpose) {
            self.report(saved.map(|path| format!("Saved {}", path.display())));
        }
        if self.settings != self.started && !self.settings.files.is_empty() && self.fetch.is_none() {
            (self.started, self.error, self.shown) = (self.settings.clone(), None, Rc::default());
            // Dropping the old task drops its run, which cancels that.
            self.playback = Task::new(play(self.graphics.clone(), self.settings.clone(), self.shown.clone()));
        }
        if let Some(Err(error)) = self.playback.advance(context) {
            log::error!("{error}");
            self.error = Some(error.to_string());
        }
    }

    fn report(&mut self, notice: Result<String>) {
        match &notice {
            Ok(text) => log::info!("{text}"),
            Err(error) => log::error!("{error}"),
        }
        self.notice = Some(notice);
    }

    fn controls(&mut self, ui: &mut Ui) {
        if ui.button("Open…").clicked() {
            self.ask(rfd::AsyncFileDialog::new().set_title("Two pictures, or a video"));
        }
        let can_save = self.shown.borrow().is_some() && !self.saving.is_running();
        if ui.add_enabled(can_save, egui::Button::new("Save…")).clicked()
            && let Some(pair) = self.pair()
        {
            (self.saving, self.notice) = (Task::new(save(self.graphics.clone(), pair)), None);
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
        egui::ComboBox::from_id_salt("device").width(360.0).selected_text(current).show_ui(ui, |ui| {
            for (device, name) in &choices {
                ui.selectable_value(&mut self.settings.device, *device, name);
            }
        });
        match models::choose(ui, &mut self.settings.weights) {
            Some(Choice::Builtin) => (self.settings.weights, self.fetch) = (None, None),
            Some(Choice::Named(name)) => self.open(vec![name.into()]),
            Some(Choice::File) => self.ask(rfd::AsyncFileDialog::new().add_filter("Models", &WEIGHTS)),
            None => {}
        }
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

    fn notice(&mut self, ui: &mut Ui) {
        if let Some(fetch) = &self.fetch {
            let is_cancelled = ui.button("Cancel").clicked();
            fetch.show(ui);
            self.fetch.take_if(|_| is_cancelled);
        }
        if let Some(notice) = &self.notice {
            let is_dismissed = ui.button("OK").clicked();
            match notice {
                Ok(text) => ui.label(text),
                Err(error) => ui.colored_label(Color32::LIGHT_RED, error.to_string()),
            };
            self.notice.take_if(|_| is_dismissed);
        }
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
