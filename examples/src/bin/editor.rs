//! `editor OUTPUT.png PLUGIN...`: applies the filters of the given plugin files or folders to a
//! test picture, and saves the last frame. It makes 1,000 frames of rising strength, as if the user
//! dragged a slider, and prints the time that each took.

use std::ffi::OsStr;
use std::fs::File;
use std::time::Instant;

use editor_interface::Pixel;
use gpuhost::{Error, Host, Result};
use gpuhost_examples::editor::Editor;

/// The picture's width and height.
const SIDE: u32 = 256;
const FRAMES: u32 = 1000;

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let Some(output) = arguments.next() else {
        return Err(Error::invalid("usage: editor OUTPUT.png PLUGIN..."));
    };

    let mut builder = Host::builder("editor");
    for plugin in arguments {
        builder = builder.plugin_folder(plugin);
    }
    let host = builder.start()?;

    let mut editor = Editor::new(host, test_picture(), SIDE)?;
    println!("filters: {:?}", editor.filters());

    // The first frame builds the kernels and uploads the picture, so it is not timed.
    let (mut pixels, mut device) = editor.frame(0.0)?;
    let start = Instant::now();
    for frame in 1..=FRAMES {
        let strength = frame as f32 / FRAMES as f32;
        (pixels, device) = editor.frame(strength)?;
    }
    println!("{FRAMES} frames on {device}, {:.2?} each", start.elapsed() / FRAMES);

    save_png(&output, &pixels)
        .map_err(|cause| Error::io(format_args!("write {}", output.display()), cause))
}

/// A picture that gets redder to the right, and greener towards the bottom.
fn test_picture() -> Vec<Pixel> {
    let mut pixels = Vec::new();
    for y in 0..SIDE {
        for x in 0..SIDE {
            let red = x as f32 / SIDE as f32;
            let green = y as f32 / SIDE as f32;
            pixels.push([red, green, 0.25, 1.0]);
        }
    }
    pixels
}

/// Saves the picture as a PNG file with 8 bits for each channel.
fn save_png(path: &OsStr, pixels: &[Pixel]) -> Result<(), png::EncodingError> {
    let channels = pixels.as_flattened();
    let bytes: Vec<_> = channels.iter().map(|channel| (channel * 255.0).round() as u8).collect();

    let mut encoder = png::Encoder::new(File::create(path)?, SIDE, SIDE);
    encoder.set_color(png::ColorType::Rgba);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&bytes)?;
    writer.finish()
}
