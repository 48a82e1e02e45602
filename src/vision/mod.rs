//! Pictures in a chat: from pixels to the rows that stand in a prompt for their tokens' embeddings.

mod chat;
mod files;
mod gallery;
mod processor;
mod sizing;
mod tower;

use std::rc::Rc;

pub use chat::ChatPictures;
pub use gallery::{FIRST_PICTURE_ID, Gallery, SeenPicture};
pub use sizing::MAX_WHOLE_PATCHES;
pub use tower::TowerTensors;

use self::chat::SpelledPicture;
use self::files::TowerFiles;
use self::processor::BOUNDARY;
use self::tower::TowerSession;
use crate::base::{Result, Signal};
use crate::ensure;
use crate::media::{Bitmap, PendingBitmap};
use crate::models::decoder::DecoderConfig;
use crate::models::vit::TowerFamily;
use crate::runtime::Runtime;
use crate::serve::{Host, Lease, ModelKind, Resident};
use crate::source::{Checkpoint, TensorIndex};
use crate::text::Tokenizer;

const MAX_SIDE: u32 = 1 << 14;
const MAX_PIXELS: u32 = 1 << 26;

/// All that a language model needs to see. Its tower is loaded when the first picture arrives.
pub struct Vision {
    pub family: TowerFamily,
    /// What a chat template writes for a picture.
    placeholder: u32,
    files: Rc<TowerFiles>,
    gallery: Rc<Gallery>,
    host: Host<Resident<TowerSession>>,
}

impl Vision {
    /// `None` for a decoder that was not made to see. That takes no file to tell, as a GGUF's tokens show it.
    pub fn of(
        runtime: &Runtime,
        checkpoint: &Checkpoint,
        (config, tensors): (&DecoderConfig, &TensorIndex),
        tokenizer: &Tokenizer,
        gallery: &Rc<Gallery>,
    ) -> Result<Option<Self>> {
        let (family, placeholder) = match config.picture_axes {
            Some(_) => (TowerFamily::Qwen, "<|image_pad|>"),
            None if tokenizer.has_token(BOUNDARY) => (TowerFamily::Siglip, "<image>"),
            None => return Ok(None),
        };
        let Some(placeholder) = tokenizer.token_id(placeholder)? else { return Ok(None) };
        let files = Rc::new(TowerFiles::new(family, checkpoint.clone(), tensors.clone(), config.hidden_size));
        let host = Host::new(ModelKind::Language, Resident::unloaded(Lease::shared(runtime), files.clone()));
        Ok(Some(Self { family, placeholder, files, gallery: gallery.clone(), host }))
    }

    /// Decodes a picture, and finds the ids that stand for it in a prompt.
    async fn spell(&self, decoding: &mut PendingBitmap, tokenizer: &Tokenizer) -> Result<SpelledPicture> {
        let bitmap = check_size(decoding.await?)?;
        let (processor, _) = self.files.read().await?;
        let tiling = processor.tiling(bitmap.size)?;
        let grid = (self.family == TowerFamily::Qwen).then_some(tiling.tokens);
        let picture = self.gallery.find(&bitmap, tiling.tiles() * tiling.tokens.area(), grid).await?;
        let (mut own, mut ids) = (picture.ids.clone(), Vec::new());
        for tile in 0..=tiling.tiles() {
            ids.extend(tokenizer.encode_short(&processor.text_before(tiling, tile))?);
            ids.extend(own.by_ref().take(tiling.tokens.area() as usize));
        }
        Ok(SpelledPicture { bitmap: (!picture.is_whole()).then_some(bitmap), picture, ids })
    }

    /// Runs the tiles that the tower has not seen yet. Requests take turns, so two with one picture share the work.
    async fn encode(&self, picture: Rc<SeenPicture>, bitmap: Bitmap) -> Result<()> {
        let files = self.files.clone();
        let task = self.host.submit(&Signal::default(), |mut ticket| {
            Ok(Box::pin(async move {
                let tower = ticket.turn().await;
                if picture.is_whole() {
                    return Ok(());
                }
                let (processor, _) = files.read().await?;
                let tiles = processor.cut(&bitmap).await?;
                let work =
                    async |session: &mut TowerSession, (): &mut ()| session.run(processor, &tiles, &picture).await;
                tower.run(&mut (), |()| picture.rows() as usize, work).await
            }))
        });
        task?.await
    }

    pub fn dispose(&self) {
        self.host.dispose();
    }
}

fn check_size(bitmap: Bitmap) -> Result<Bitmap> {
    let size = bitmap.size;
    ensure!(
        size.width.max(size.height) <= MAX_SIDE && (1..=MAX_PIXELS).contains(&size.area()),
        InvalidArgument,
        "expected a picture of at most {MAX_PIXELS} pixels and {MAX_SIDE} on a side, found {size}"
    );
    Ok(bitmap)
}
