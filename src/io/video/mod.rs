//! Video, through the user's own `ffmpeg` program.

mod ending;
mod ffmpeg;
mod packets;
mod reader;
mod writer;

#[cfg(feature = "onnx")]
pub(crate) use reader::may_be_video;
pub(crate) use reader::{Coding, Decoder, Video};
pub(crate) use writer::{Encoder, is_video_name};
