//! The window's GPU, which anywarp shares.

use std::sync::Arc;

use anywarp::{DeviceOptions, FlowField, wgpu31};
use parking_lot::Mutex;
use wgpu::{CurrentSurfaceTexture as Current, TextureUsages as Usage};
use winit::event_loop::ActiveEventLoop;
use winit::window::Window;

use crate::Result;
use crate::background::blocking;

#[derive(Clone)]
pub struct Graphics {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    shared: Arc<Mutex<Option<wgpu31::Gpu>>>,
}

impl Graphics {
    /// It blocks the first time. It fails if this GPU can draw, but cannot compute without stalling the window.
    pub fn shared(&self) -> Result<wgpu31::Gpu> {
        if self.device.adapter_info().backend == wgpu::Backend::Gl {
            return Err("GL serves one thread at a time".into());
        }
        let mut shared = self.shared.lock();
        let gpu = shared
            .take()
            .map_or_else(|| wgpu31::Gpu::new(&self.device, &self.queue, &DeviceOptions::new()), Ok)?;
        Ok(shared.insert(gpu).clone())
    }

    pub fn texture(&self, [width, height]: [usize; 2], format: wgpu::TextureFormat) -> wgpu::Texture {
        self.device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width: width as u32, height: height as u32, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            // anywarp reads and writes by copying.
            usage: Usage::TEXTURE_BINDING | Usage::COPY_SRC | Usage::COPY_DST,
            view_formats: &[],
            texture_binding_view_dimension: None,
        })
    }

    pub fn write(
        &self,
        texture: &wgpu::Texture,
        [x, y]: [usize; 2],
        [width, height]: [usize; 2],
        bytes: &[u8],
    ) {
        let origin = wgpu::Origin3d { x: x as u32, y: y as u32, z: 0 };
        let bytes_per_row = Some((bytes.len() / height.max(1)) as u32);
        self.queue.write_texture(
            wgpu::TexelCopyTextureInfo { origin, ..texture.as_image_copy() },
            bytes,
            wgpu::TexelCopyBufferLayout { offset: 0, bytes_per_row, rows_per_image: None },
            wgpu::Extent3d { width: width as u32, height: height as u32, depth_or_array_layers: 1 },
        );
    }

    /// Brings an `Rg32Float` texture to the host. It submits on this thread, which also configures the surface.
    pub async fn read_motion(&self, motion: &wgpu::Texture) -> Result<FlowField> {
        let (width, height) = (motion.width(), motion.height());
        let stride = (8 * width).next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT);
        let size = u64::from(stride) * u64::from(height);
        if size > self.device.limits().max_buffer_size {
            return Err("this GPU has no buffer that is large enough to read the flow back".into());
        }
        let usage = wgpu::BufferUsages::COPY_DST | wgpu::BufferUsages::MAP_READ;
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        });
        let layout =
            wgpu::TexelCopyBufferLayout { offset: 0, bytes_per_row: Some(stride), rows_per_image: None };
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_texture_to_buffer(
            motion.as_image_copy(),
            wgpu::TexelCopyBufferInfo { buffer: &buffer, layout },
            motion.size(),
        );
        self.queue.submit([encoder.finish()]);
        let ((sender, mapped), device) = (std::sync::mpsc::channel(), self.device.clone());
        buffer.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
        blocking(move || {
            device.poll(wgpu::PollType::wait_indefinitely())?;
            mapped.recv()??;
            let (bytes, width) = (buffer.get_mapped_range(..)?, width as usize);
            let floats = bytes.chunks(stride as usize).flat_map(|row| row[..8 * width].as_chunks().0);
            Ok(FlowField::new(
                width,
                height as usize,
                floats.map(|&bits| f32::from_ne_bytes(bits)).collect(),
            )?)
        })
        .await
    }
}

pub struct Screen {
    pub graphics: Graphics,
    surface: wgpu::Surface<'static>,
    configuration: wgpu::SurfaceConfiguration,
    is_stale: bool,
}

impl Screen {
    pub fn new(events: &ActiveEventLoop, window: Arc<Window>) -> Result<Self> {
        let display = Box::new(events.owned_display_handle());
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor::new_with_display_handle_from_env(display));
        let surface = instance.create_surface(window)?;
        let adapter = pollster::block_on(instance.request_adapter(&wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            compatible_surface: Some(&surface),
            ..Default::default()
        }))?;
        let for_drawing = wgpu::Limits::downlevel_webgl2_defaults().using_resolution(adapter.limits());
        let (device, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
            required_limits: wgpu31::limits(&adapter, for_drawing),
            required_features: wgpu31::features(&adapter),
            ..Default::default()
        }))?;

        let mut configuration =
            surface.get_default_config(&adapter, 1, 1).ok_or("this GPU cannot draw to the window")?;
        // egui blends colours as they are stored.
        let formats = surface.get_capabilities(&adapter).formats;
        let plain = [wgpu::TextureFormat::Bgra8Unorm, wgpu::TextureFormat::Rgba8Unorm];
        configuration.format =
            plain.into_iter().find(|format| formats.contains(format)).unwrap_or(configuration.format);
        configuration.present_mode = wgpu::PresentMode::AutoVsync;
        Ok(Self {
            graphics: Graphics { device, queue, shared: Arc::default() },
            surface,
            configuration,
            is_stale: true,
        })
    }

    pub fn format(&self) -> wgpu::TextureFormat {
        self.configuration.format
    }

    /// `None` if there is nothing to draw on just now.
    pub fn next_frame(&mut self, window: &Window) -> Result<Option<wgpu::SurfaceTexture>> {
        let (device, size) = (&self.graphics.device, window.inner_size());
        let size = [size.width, size.height].map(|side| side.min(device.limits().max_texture_dimension_2d));
        if size.contains(&0) {
            return Ok(None);
        }
        if self.is_stale || size != [self.configuration.width, self.configuration.height] {
            [self.configuration.width, self.configuration.height] = size;
            wgpu31::paused(|| self.surface.configure(device, &self.configuration));
        }
        let current = self.surface.get_current_texture();
        self.is_stale = matches!(current, Current::Suboptimal(_) | Current::Outdated);
        match current {
            Current::Success(frame) | Current::Suboptimal(frame) => Ok(Some(frame)),
            Current::Occluded => Ok(None),
            Current::Timeout | Current::Outdated => {
                window.request_redraw();
                Ok(None)
            }
            Current::Lost | Current::Validation => Err("the window's GPU was lost".into()),
        }
    }
}
