//! The pictures of one chat request, and their places in its prompt.

use std::rc::Rc;

use super::{SeenPicture, Vision};
use crate::base::Result;
use crate::media::{Bitmap, PendingBitmap};
use crate::text::Tokenizer;
use crate::{ensure, error};

pub(super) struct SpelledPicture {
    pub picture: Rc<SeenPicture>,
    /// Its pixels, while the tower has yet to see them.
    pub bitmap: Option<Bitmap>,
    pub ids: Vec<u32>,
}

/// A picture is decoded once, when a prompt first has it. A chat that has lost its oldest turns has only the last few.
pub struct ChatPictures {
    vision: Option<Rc<Vision>>,
    pictures: Vec<(PendingBitmap, Option<SpelledPicture>)>,
}

impl ChatPictures {
    pub fn new(vision: Option<Rc<Vision>>, pending: Vec<PendingBitmap>) -> Self {
        Self { vision, pictures: pending.into_iter().map(|decoding| (decoding, None)).collect() }
    }

    pub fn count(&self) -> usize {
        self.pictures.len()
    }

    /// Puts the ids of the last pictures, which have these `paths` in the request, in the place of the one token that
    /// the template wrote for each. The prompt may have `most` tokens, and `context_length` is for the error.
    ///
    /// Gives the pictures, which the request must hold until it ends.
    pub async fn place(
        &mut self,
        prompt: &mut Vec<u32>,
        paths: &[String],
        tokenizer: &Tokenizer,
        [most, context_length]: [u32; 2],
    ) -> Result<Vec<Rc<SeenPicture>>> {
        let Some(vision) = self.vision.as_ref().filter(|_| !paths.is_empty()) else { return Ok(Vec::new()) };
        let (count, found) = (paths.len(), prompt.iter().filter(|&&id| id == vision.placeholder).count());
        ensure!(
            count == found,
            InvalidArgument,
            "messages: expected the picture token once for each picture, {count} in all, found {found}"
        );
        let mut texts = prompt.split(|&id| id == vision.placeholder);
        let (mut tokens, mut length) = (texts.next().unwrap_or_default().to_vec(), prompt.len());
        let (dropped, mut placed) = (self.pictures.len() - count, Vec::new());
        for ((path, (decoding, spelled)), text) in paths.iter().zip(&mut self.pictures[dropped..]).zip(texts) {
            let SpelledPicture { picture, ids, .. } = match spelled {
                Some(known) => known,
                None => spelled.insert(vision.spell(decoding, tokenizer).await.map_err(|error| error.context(path))?),
            };
            length += ids.len() - 1;
            if length > most as usize {
                let error = error!(
                    ContextOverflow,
                    "{path}: with the {} tokens of this picture the prompt has at least {length}, and the maximum \
                     context length of {context_length} tokens must hold it and a reply",
                    ids.len()
                );
                return Err(error.with_sizes(length, context_length));
            }
            tokens.extend(ids.iter().chain(text));
            placed.push(picture.clone());
        }
        *prompt = tokens;
        Ok(placed)
    }

    /// Has the tower see the last `count` pictures, which have been placed.
    pub async fn encode(mut self, count: usize) -> Result<()> {
        let Some(vision) = self.vision else { return Ok(()) };
        self.pictures.drain(..self.pictures.len() - count);
        for SpelledPicture { picture, bitmap, .. } in self.pictures.into_iter().filter_map(|(_, spelled)| spelled) {
            if let Some(bitmap) = bitmap {
                vision.encode(picture, bitmap).await?;
            }
        }
        Ok(())
    }
}
