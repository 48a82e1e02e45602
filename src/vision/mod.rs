//! Pictures in a chat: from pixels to the rows that stand in a prompt for their tokens' embeddings.

mod files;
mod gallery;
mod processor;
mod sizing;
mod tower;

use std::rc::Rc;

pub use gallery::{FIRST_PICTURE_ID, Gallery, SeenPicture};
pub use sizing::MAX_WHOLE_PATCHES;
pub use tower::TowerTensors;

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

/// The pictures of a request that the tower has yet to see.
pub type Pictures = Vec<(Rc<SeenPicture>, Bitmap)>;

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

    /// Decodes the pictures, each of which comes with its path in the request, and puts their ids in the place of the
    /// one token that the template wrote for each. The prompt must stay shorter than `context_length`.
    ///
    /// Gives all the pictures, which the request must hold until it ends, and those that need the tower.
    pub async fn place(
        &self,
        prompt: &mut Vec<u32>,
        pending: impl ExactSizeIterator<Item = (&String, PendingBitmap)>,
        tokenizer: &Tokenizer,
        context_length: u32,
    ) -> Result<(Vec<Rc<SeenPicture>>, Pictures)> {
        let (count, found) = (pending.len(), prompt.iter().filter(|&&id| id == self.placeholder).count());
        ensure!(
            count == found,
            InvalidArgument,
            "messages: expected the picture token once for each picture, {count} in all, found {found}"
        );
        let mut texts = prompt.split(|&id| id == self.placeholder);
        let (mut tokens, mut length) = (texts.next().unwrap_or_default().to_vec(), prompt.len());
        let (mut pictures, mut unseen) = (Vec::new(), Vec::new());
        for ((path, decoding), text) in pending.zip(texts) {
            let spelled = async { self.spell(check_size(decoding.await?)?, tokenizer).await };
            let (picture, bitmap, ids) = spelled.await.map_err(|error| error.context(path))?;
            length += ids.len() - 1;
            ensure!(
                length < context_length as usize,
                ContextOverflow,
                "{path}: with the {} tokens of this picture the prompt has at least {length}, and the maximum context \
                 length of {context_length} tokens must hold it and a reply",
                ids.len()
            );
            tokens.extend(ids.iter().chain(text));
            unseen.extend((!picture.is_whole()).then(|| (picture.clone(), bitmap)));
            pictures.push(picture);
        }
        *prompt = tokens;
        Ok((pictures, unseen))
    }

    async fn spell(&self, bitmap: Bitmap, tokenizer: &Tokenizer) -> Result<(Rc<SeenPicture>, Bitmap, Vec<u32>)> {
        let (processor, _) = self.files.read().await?;
        let tiling = processor.tiling(bitmap.size)?;
        let grid = (self.family == TowerFamily::Qwen).then_some(tiling.tokens);
        let picture = self.gallery.find(&bitmap, tiling.tiles() * tiling.tokens.area(), grid).await?;
        let (mut own, mut ids) = (picture.ids.clone(), Vec::new());
        for tile in 0..=tiling.tiles() {
            ids.extend(tokenizer.encode_short(&processor.text_before(tiling, tile))?);
            ids.extend(own.by_ref().take(tiling.tokens.area() as usize));
        }
        Ok((picture, bitmap, ids))
    }

    /// Runs the tiles that the tower has not seen yet. Requests take turns, so two with one picture share the work.
    pub async fn encode(&self, pictures: Pictures) -> Result<()> {
        for (picture, bitmap) in pictures {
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
            task?.await?;
        }
        Ok(())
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
