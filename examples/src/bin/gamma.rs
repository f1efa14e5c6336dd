//! The gamma filter that `docs/embedding.md` builds step by step.
//!
//! `gamma on` and `gamma off` stand for a click on the checkbox in a preferences dialog.

use gpuhost::{Checker, Host, Lease, Request, Result, Tolerance};

fn gamma_in_software(pixels: &[f32], gamma: f32) -> Vec<f32> {
    pixels.iter().map(|pixel| pixel.powf(gamma)).collect()
}

const GAMMA: &str = "
    kernel void gamma(global float *pixels, float exponent) {
        size_t i = get_global_id(0);
        pixels[i] = pow(pixels[i], exponent);
    }";

fn gamma_on_device(gpu: &Lease, pixels: &[f32], gamma: f32) -> Result<Vec<f32>> {
    let kernel = gpu.build(GAMMA)?.kernel("gamma")?;
    let buffer = gpu.upload(pixels)?;
    kernel.launch(pixels.len(), (&buffer, gamma))?;
    buffer.download()
}

fn apply_gamma(host: &Host, pixels: &[f32], gamma: f32) -> Result<Vec<f32>> {
    let done = host.run(
        Request::any(),
        |gpu| gamma_on_device(gpu, pixels, gamma),
        || gamma_in_software(pixels, gamma),
    )?;
    if let Some(reason) = &done.fell_back {
        eprintln!("The best device was not used: {reason:#}");
    }
    Ok(done.value)
}

fn apply_gamma_checked(host: &Host, pixels: &[f32], gamma: f32) -> Result<Vec<f32>> {
    let done = host.run_checked(
        Request::any().work("gamma", pixels.len()),
        |gpu| gamma_on_device(gpu, pixels, gamma),
        || Ok(gamma_in_software(pixels, gamma)),
        Checker::within(Tolerance::new(1e-6, 1e-5)),
    )?;
    if let Some(reason) = &done.fell_back {
        eprintln!("The best device was not used: {reason:#}");
    }
    Ok(done.value)
}

fn on_checkbox_clicked(host: &Host, is_checked: bool) -> Result<()> {
    host.set_acceleration(is_checked)
}

fn draw_checkbox(host: &Host) {
    let status = host.status();
    let mark = if status.acceleration { 'x' } else { ' ' };
    println!("[{mark}] Use the GPU");
    if let Some(device) = status.devices.iter().find(|device| device.selected) {
        println!("    Best device: {}", device.info.name);
    }
}

fn main() -> Result<()> {
    let host = Host::start("photo-lab")?;

    match std::env::args().nth(1).as_deref() {
        None => {}
        Some("on") => on_checkbox_clicked(&host, true)?,
        Some("off") => on_checkbox_clicked(&host, false)?,
        Some(_) => return Err(gpuhost::Error::invalid("usage: gamma [on|off]")),
    }

    let pixels = [0.0, 0.25, 1.0];
    println!("unchecked: {:.2?}", apply_gamma(&host, &pixels, 0.5)?);
    println!("checked: {:.2?}", apply_gamma_checked(&host, &pixels, 0.5)?);
    draw_checkbox(&host);
    Ok(())
}
