//! `editor OUTPUT.png PLUGIN...`: drags a slider through 1,000 frames of a test card, with the
//! filters of the given plugin files or folders, and saves the last frame.

use std::time::Instant;

use gpuhost::{Error, Host, Result};
use gpuhost_examples::editor::Editor;

const SIDE: u32 = 256;
const FRAMES: u32 = 1000;

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let output = arguments.next().ok_or(Error::invalid("usage: editor OUTPUT.png PLUGIN..."))?;
    let host =
        arguments.fold(Host::builder("editor"), |host, it| host.plugin_folder(it)).start()?;

    let share = |n: u32| n as f32 / SIDE as f32;
    let card = (0..SIDE * SIDE).map(|i| [share(i % SIDE), share(i / SIDE), 0.25, 1.0]).collect();
    let mut editor = Editor::new(host, card, SIDE)?;
    println!("filters: {:?}", editor.filters());

    let (mut last, start) = (editor.frame(0.0)?, Instant::now());
    for frame in 1..=FRAMES {
        last = editor.frame(frame as f32 / FRAMES as f32)?;
    }
    let (pixels, device) = last;
    println!("{FRAMES} frames on {device}, {:.2?} each", start.elapsed() / FRAMES);

    let bytes: Vec<_> = pixels.as_flattened().iter().map(|it| (it * 255.0).round() as u8).collect();
    let save = || {
        let mut encoder = png::Encoder::new(std::fs::File::create(&output)?, SIDE, SIDE);
        encoder.set_color(png::ColorType::Rgba);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&bytes).and_then(|()| writer.finish())
    };
    save().map_err(|cause| Error::io(format_args!("write {}", output.display()), cause))
}
