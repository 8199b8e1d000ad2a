//! An app with a wgpu device of its own.

use std::sync::Arc;

use anywarp::internals::Subject;
use anywarp::wgpu31::{Gpu, wgpu};
use anywarp::{Backend, DeviceOptions, Frame};
use parking_lot::Mutex;
use wgpu::{BufferUsages, TextureFormat, TextureUsages};

pub struct App {
    pub adapter: wgpu::Adapter,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// What has reached its handlers.
    pub heard: Arc<Mutex<Vec<String>>>,
}

/// One with WebGPU's default limits for each graphics API under test.
pub fn apps(test: &str) -> Vec<App> {
    apps_on(&super::adapters(test))
}

pub fn apps_on(subjects: &[&Subject]) -> Vec<App> {
    let adapter = |subject: &&Subject| {
        let backends = match subject.info().backend {
            Backend::Cuda => return None,
            other => wgpu::Backends::from_comma_list(other.name()),
        };
        let descriptor =
            wgpu::InstanceDescriptor { backends, ..wgpu::InstanceDescriptor::new_without_display_handle() };
        let adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
        Some(adapters.into_iter().find(|adapter| adapter.get_info().name == subject.info().name).unwrap())
    };
    subjects.iter().filter_map(adapter).map(|adapter| App::new(adapter, wgpu::Limits::default())).collect()
}

impl App {
    pub fn new(adapter: wgpu::Adapter, required_limits: wgpu::Limits) -> Self {
        Self::with(adapter, &wgpu::DeviceDescriptor { required_limits, ..Default::default() })
    }

    pub fn with(adapter: wgpu::Adapter, descriptor: &wgpu::DeviceDescriptor<'_>) -> Self {
        let (device, queue) = pollster::block_on(adapter.request_device(descriptor)).unwrap();
        let heard = Arc::new(Mutex::new(Vec::new()));
        let [errors, losses] = [heard.clone(), heard.clone()];
        device.on_uncaptured_error(Arc::new(move |error| errors.lock().push(error.to_string())));
        device.set_device_lost_callback(move |_, _| losses.lock().push("lost".into()));
        Self { adapter, device, queue, heard }
    }

    pub fn gpu(&self) -> Gpu {
        Gpu::new(&self.device, &self.queue, &DeviceOptions::new().no_cache()).unwrap()
    }

    pub fn is_gl(&self) -> bool {
        self.adapter.get_info().backend == wgpu::Backend::Gl
    }

    pub fn texture_for(
        &self,
        [width, height]: [usize; 2],
        format: TextureFormat,
        usage: TextureUsages,
    ) -> wgpu::Texture {
        self.device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width: width as u32, height: height as u32, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage,
            view_formats: &[],
            texture_binding_view_dimension: None,
        })
    }

    pub fn texture(&self, size: [usize; 2], format: TextureFormat) -> wgpu::Texture {
        self.texture_for(
            size,
            format,
            TextureUsages::COPY_SRC | TextureUsages::COPY_DST | TextureUsages::TEXTURE_BINDING,
        )
    }

    pub fn write(&self, texture: &wgpu::Texture, bytes: &[u8]) {
        let bytes_per_row = Some(bytes.len() as u32 / texture.height());
        let layout = wgpu::TexelCopyBufferLayout { offset: 0, bytes_per_row, rows_per_image: None };
        self.queue.write_texture(texture.as_image_copy(), bytes, layout, texture.size());
    }

    pub fn frame(&self, frame: &Frame) -> wgpu::Texture {
        let texture = self.texture([frame.width(), frame.height()], TextureFormat::Rgba8Unorm);
        self.write(
            &texture,
            &frame.to_rgb8().as_chunks().0.iter().flat_map(|&[r, g, b]| [r, g, b, 7]).collect::<Vec<_>>(),
        );
        texture
    }

    pub fn buffer(&self, bytes: &[u8]) -> wgpu::Buffer {
        let mut padded = bytes.to_vec();
        padded.resize(bytes.len().next_multiple_of(4), 0);
        let buffer = self.empty(padded.len(), BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
        self.queue.write_buffer(&buffer, 0, &padded);
        buffer
    }

    pub fn empty(&self, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation: false,
        })
    }

    pub fn read_buffer(&self, buffer: &wgpu::Buffer) -> Vec<u8> {
        self.download(buffer.size() as usize, |encoder, to| {
            encoder.copy_buffer_to_buffer(buffer, 0, to, 0, None)
        })
    }

    /// With no padding.
    pub fn read(&self, texture: &wgpu::Texture) -> Vec<u8> {
        let row = (texture.width() * texture.format().block_copy_size(None).unwrap()) as usize;
        let stride = row.next_multiple_of(256);
        let layout = wgpu::TexelCopyBufferLayout {
            offset: 0,
            bytes_per_row: Some(stride as u32),
            rows_per_image: None,
        };
        let bytes = self.download(stride * texture.height() as usize, |encoder, buffer| {
            encoder.copy_texture_to_buffer(
                texture.as_image_copy(),
                wgpu::TexelCopyBufferInfo { buffer, layout },
                texture.size(),
            );
        });
        bytes.chunks(stride).flat_map(|padded| &padded[..row]).copied().collect()
    }

    fn download(&self, bytes: usize, copy: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer)) -> Vec<u8> {
        let staging = self.empty(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let (mut encoder, (sender, mapped)) =
            (self.device.create_command_encoder(&Default::default()), std::sync::mpsc::channel());
        copy(&mut encoder, &staging);
        self.queue.submit([encoder.finish()]);
        staging.map_async(wgpu::MapMode::Read, .., move |result| sender.send(result).unwrap());
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        mapped.recv().unwrap().unwrap();
        staging.get_mapped_range(..).unwrap().to_vec()
    }
}

impl Drop for App {
    fn drop(&mut self) {
        let heard = std::mem::take(&mut *self.heard.lock());
        assert!(heard.is_empty() || std::thread::panicking(), "the app's handlers heard {heard:?}");
    }
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(bytes)
}
