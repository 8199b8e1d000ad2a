//! Live optical flow in a window: `cargo run --release -p anywarp-desktop --example desktop -- [A B | VIDEO] [WEIGHTS]`.
//!
//! `graphics.rs` shares the window's GPU with anywarp, `playback.rs` computes on it, `models.rs` downloads weights, and
//! `legend.rs` explains the colours. The rest is an ordinary app.

mod background;
mod graphics;
mod interface;
mod legend;
mod media;
mod models;
mod painter;
mod playback;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use winit::application::ApplicationHandler;
use winit::dpi::LogicalSize;
use winit::event::{StartCause, WindowEvent};
use winit::event_loop::{ActiveEventLoop, ControlFlow, EventLoop, EventLoopProxy};
use winit::window::{Window, WindowId};

use graphics::Screen;
use interface::Interface;
use painter::Painter;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Its events ask for a frame after some time.
struct App {
    proxy: EventLoopProxy<Duration>,
    open: Option<Result<Open>>,
}

struct Open {
    interface: Interface,
    painter: Painter,
    input: egui_winit::State,
    screen: Screen,
    window: Arc<Window>,
}

impl Open {
    fn new(events: &ActiveEventLoop, proxy: EventLoopProxy<Duration>) -> Result<Self> {
        let attributes =
            Window::default_attributes().with_title("anywarp").with_inner_size(LogicalSize::new(900, 800));
        let window = Arc::new(events.create_window(attributes)?);
        let screen = Screen::new(events, window.clone())?;
        let context = egui::Context::default();
        context
            .set_request_repaint_callback(move |request| proxy.send_event(request.delay).unwrap_or_default());
        let mut interface = Interface::new(screen.graphics.clone(), &context);
        interface.open(std::env::args_os().skip(1).map(Into::into).collect());
        Ok(Self {
            interface,
            painter: Painter::new(screen.graphics.clone(), screen.format()),
            input: egui_winit::State::new(context, egui::ViewportId::ROOT, &window, None, None, None),
            screen,
            window,
        })
    }

    fn draw(&mut self) -> Result<()> {
        let (context, start) = (self.input.egui_ctx().clone(), Instant::now());
        let mut output =
            context.run_ui(self.input.take_egui_input(&self.window), |ui| self.interface.show(ui));
        self.input.handle_platform_output(&self.window, output.platform_output);
        self.painter.update(&mut output.textures_delta);
        let Some(frame) = self.screen.next_frame(&self.window)? else { return Ok(()) };
        let shapes = context.tessellate(output.shapes, output.pixels_per_point);
        self.painter.paint(&frame.texture, &shapes, output.pixels_per_point, self.interface.pair().as_ref());
        self.screen.graphics.queue.present(frame);
        log::debug!("drew {:?} in {} ms", self.window.inner_size(), start.elapsed().as_millis());
        Ok(())
    }
}

impl ApplicationHandler<Duration> for App {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        if self.open.get_or_insert_with(|| Open::new(events, self.proxy.clone())).is_err() {
            events.exit();
        }
    }

    fn user_event(&mut self, events: &ActiveEventLoop, delay: Duration) {
        if let Some(time) = Instant::now().checked_add(delay) {
            let earlier =
                if let ControlFlow::WaitUntil(earlier) = events.control_flow() { earlier } else { time };
            events.set_control_flow(ControlFlow::WaitUntil(time.min(earlier)));
        }
    }

    fn new_events(&mut self, events: &ActiveEventLoop, cause: StartCause) {
        if let (StartCause::ResumeTimeReached { .. }, Some(Ok(open))) = (cause, &self.open) {
            events.set_control_flow(ControlFlow::Wait);
            open.window.request_redraw();
        }
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        let Some(Ok(open)) = &mut self.open else { return };
        match event {
            WindowEvent::CloseRequested | WindowEvent::Destroyed => events.exit(),
            WindowEvent::RedrawRequested => {
                if let Err(error) = open.draw() {
                    self.open = Some(Err(error));
                    events.exit();
                }
            }
            _ if open.input.on_window_event(&open.window, &event).repaint => open.window.request_redraw(),
            _ => {}
        }
    }

    fn exiting(&mut self, _: &ActiveEventLoop) {
        self.open.take_if(|open| open.is_ok());
    }
}

fn run() -> Result<()> {
    let events = EventLoop::with_user_event().build()?;
    let mut app = App { proxy: events.create_proxy(), open: None };
    events.run_app(&mut app)?;
    background::finish();
    app.open.transpose().map(drop)
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("anywarp=warn,desktop=warn"))
        .init();
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
