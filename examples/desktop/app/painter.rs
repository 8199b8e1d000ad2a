//! Draws egui's meshes. egui's own renderer is for another version of wgpu, and so could not share a device with anywarp.

use std::collections::HashMap;

use egui::epaint::{ImageData, Primitive, Vertex};
use egui::{ClippedPrimitive, Pos2, Rect, TextureId, pos2, vec2};
use wgpu::util::DeviceExt;

use crate::graphics::Graphics;
use crate::playback::Pair;

/// What each `TextureId::User` shows.
pub const VIEWS: [&str; 4] = ["First frame", "Second frame", "Flow", "Second frame, warped back"];

pub struct Painter {
    graphics: Graphics,
    pipeline: wgpu::RenderPipeline,
    sampler: wgpu::Sampler,
    /// No motion.
    still: wgpu::Texture,
    textures: HashMap<TextureId, wgpu::Texture>,
}

impl Painter {
    pub fn new(graphics: Graphics, format: wgpu::TextureFormat) -> Self {
        let device = &graphics.device;
        let module = &device.create_shader_module(wgpu::include_wgsl!("painter.wgsl"));
        let corners = wgpu::VertexBufferLayout {
            array_stride: size_of::<Vertex>() as u64,
            step_mode: wgpu::VertexStepMode::Vertex,
            attributes: &wgpu::vertex_attr_array![0 => Float32x2, 1 => Float32x2, 2 => Unorm8x4],
        };
        let target = wgpu::ColorTargetState {
            blend: Some(wgpu::BlendState::PREMULTIPLIED_ALPHA_BLENDING),
            ..format.into()
        };
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[Some(corners)],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(target)],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let linear = wgpu::FilterMode::Linear;
        let sampler = device.create_sampler(&wgpu::SamplerDescriptor {
            mag_filter: linear,
            min_filter: linear,
            ..Default::default()
        });
        let still = graphics.texture([1, 1], wgpu::TextureFormat::Rg32Float);
        Self { graphics, pipeline, sampler, still, textures: HashMap::new() }
    }

    pub fn update(&mut self, changes: &mut egui::TexturesDelta) {
        for (id, deltas) in &changes.set {
            for delta in deltas {
                let ImageData::Color(image) = &delta.image;
                if delta.is_whole() {
                    self.textures.insert(
                        *id,
                        self.graphics.texture(image.resolution(), wgpu::TextureFormat::Rgba8Unorm),
                    );
                }
                self.graphics.write(
                    &self.textures[id],
                    delta.pos.unwrap_or_default(),
                    image.resolution(),
                    image.as_raw(),
                );
            }
        }
        self.textures.retain(|id, _| !changes.free.contains(id));
        changes.clear();
    }

    fn bindings(&self, id: TextureId, pair: Option<&Pair>) -> Option<wgpu::BindGroup> {
        let textures = match id {
            TextureId::Managed(_) => [self.textures.get(&id)?, &self.still],
            TextureId::User(frame @ 0..2) => [&pair?.frames[frame as usize], &self.still],
            TextureId::User(2) => [&pair?.picture, &self.still],
            TextureId::User(_) => [&pair?.frames[1], &pair?.motion],
        };
        let [colours, motion] = textures.map(|texture| texture.create_view(&Default::default()));
        let entry = |binding, resource| wgpu::BindGroupEntry { binding, resource };
        Some(self.graphics.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.pipeline.get_bind_group_layout(0),
            entries: &[
                entry(0, wgpu::BindingResource::TextureView(&colours)),
                entry(1, wgpu::BindingResource::TextureView(&motion)),
                entry(2, wgpu::BindingResource::Sampler(&self.sampler)),
            ],
        }))
    }

    pub fn paint(
        &self,
        target: &wgpu::Texture,
        shapes: &[ClippedPrimitive],
        pixels_per_point: f32,
        pair: Option<&Pair>,
    ) {
        let (device, size) = (&self.graphics.device, vec2(target.width() as f32, target.height() as f32));
        let buffer = |contents: &[u8], usage| {
            device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
        };
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &target.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: wgpu::Operations {
                    load: wgpu::LoadOp::Clear(wgpu::Color::BLACK),
                    store: wgpu::StoreOp::Store,
                },
            })],
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        for ClippedPrimitive { clip_rect, primitive } in shapes {
            let Primitive::Mesh(mesh) = primitive else { continue };
            let clip = (*clip_rect * pixels_per_point).intersect(Rect::from_min_size(Pos2::ZERO, size));
            let Some(bindings) =
                self.bindings(mesh.texture_id, pair).filter(|_| clip.is_positive() && !mesh.is_empty())
            else {
                continue;
            };
            let place = |corner: &Vertex| {
                let share = corner.pos.to_vec2() * pixels_per_point / size;
                Vertex { pos: pos2(2.0 * share.x - 1.0, 1.0 - 2.0 * share.y), ..*corner }
            };
            let corners: Vec<_> = mesh.vertices.iter().map(place).collect();
            let [left, top, right, bottom] =
                [clip.min.x, clip.min.y, clip.max.x, clip.max.y].map(|edge| edge.round() as u32);
            pass.set_scissor_rect(left, top, right - left, bottom - top);
            pass.set_bind_group(0, &bindings, &[]);
            pass.set_vertex_buffer(
                0,
                buffer(bytemuck::cast_slice(&corners), wgpu::BufferUsages::VERTEX).slice(..),
            );
            let indices = buffer(bytemuck::cast_slice(&mesh.indices), wgpu::BufferUsages::INDEX);
            pass.set_index_buffer(indices.slice(..), wgpu::IndexFormat::Uint32);
            pass.draw_indexed(0..mesh.indices.len() as u32, 0, 0..1);
        }
        drop(pass);
        self.graphics.queue.submit([encoder.finish()]);
    }
}
