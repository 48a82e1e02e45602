//! `compress LEVEL FILE`: a step of the build, which writes `FILE.xz`. It runs natively.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;

use lzma_rust2::{XzOptions, XzWriter};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, level, file] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("expected a level and a file".into());
    };
    let mut writer = XzWriter::new(File::create(format!("{file}.xz"))?, XzOptions::with_preset(level.parse()?))?;
    writer.write_all(&fs::read(file)?)?;
    writer.finish()?;
    Ok(())
}
