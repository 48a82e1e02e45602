//! How much work and memory the scheduler spends.

use super::*;

const HYBRID: [StateKind; 2] = [StateKind::Recurrent, WHOLE];

#[test]
fn eight_replies_share_their_steps() {
    for len in [10, 32] {
        let mut rig = Rig::plain(&[WHOLE]);
        let tickets: Vec<_> = (0..8).map(|seed| rig.submit(Request::new(&text(seed, len), 100))).collect();
        tickets.into_iter().for_each(|ticket| assert_eq!(rig.wait(ticket).unwrap(), 0));
        assert_eq!(rig.work(), (8 * len as i32, 99));
    }
}

/// Each growth stalls a request. The pages are those of Qwen3-4B.
#[test]
fn other_conversations_grow_the_pool_past_a_full_context_in_one_step() {
    let mut layout = Layout { context_length: 2048, cache_bytes: 1200 << 20, ..layout(&[WHOLE]) };
    layout.groups[0].page_bytes = 9 << 20;
    let mut rig = Rig::new(layout, Device { depth: 3, ..Device::default() }, false);
    let mut sizes = Vec::new();
    for seed in 0..4 {
        rig.run(Request::new(&text(seed, 512), 128));
        sizes.push(rig.device.borrow().pool_bytes / (9 << 20));
    }
    assert!(sizes[0] <= 32 && sizes[1..] == [4 * sizes[0]; 3], "{sizes:?}");
}

/// Growth after a prompt would stall the next request too. The pages are those of Gemma 3 1B, Gemma 4 E2B and
/// LFM2.5-1.2B.
#[test]
fn two_pools_stall_one_request_between_them() {
    let window = StateKind::Keys { window: Some(512) };
    for (kind, kilobytes) in [(window, [1408, 256]), (window, [768, 384]), (StateKind::Recurrent, [160, 768])] {
        let mut layout = Layout { context_length: 2048, cache_bytes: 360 << 20, ..layout(&[kind, WHOLE]) };
        layout.groups.iter_mut().zip(kilobytes).for_each(|(group, size)| group.page_bytes = size << 10);
        let mut rig = Rig::new(layout, Device { depth: 3, ..Device::default() }, false);
        let mut sizes = Vec::new();
        for seed in 0..5 {
            let start = rig.device.borrow().work.len();
            rig.run(Request::new(&text(seed, 512), 128));
            sizes.push(rig.device.borrow().pool_bytes);
            assert!(seed == 0 || rig.device.borrow().resized_at <= start, "{kind:?} grew after prompt {seed}");
        }
        assert_eq!(sizes.windows(2).filter(|pair| pair[0] != pair[1]).count(), 1, "{kind:?}: {sizes:?}");
    }
}

#[test]
fn a_chat_that_fills_the_context_takes_its_pages_and_no_more_whatever_the_budget() {
    for budget in [None, Some(100), Some(40)] {
        let device = Device { depth: 3, budget, copies_to_grow: true, ..Device::default() };
        let mut rig = Rig::new(Layout { context_length: 40 * 64, ..layout(&[WHOLE]) }, device, false);
        let mut chat = Vec::new();
        for turn in 0..10 {
            chat = rig.run(Request::new(&[chat, text(turn, 156)].concat(), 100)).0;
        }
        assert_eq!((chat.len(), rig.device.borrow().pool_bytes), (40 * 64, 40), "{budget:?}");
    }
}

#[test]
fn choices_share_their_prompt() {
    // Each further choice runs the last token again, or with recurrent state the last sixteen.
    for (kinds, again) in [(&[WHOLE][..], 1), (&[WINDOW][..], 1), (&HYBRID, 16)] {
        let mut rig = Rig::plain(kinds);
        let choice = |seed| rig.submit(Request { seed, ..Request::new(&text(0, 1500), 5) });
        let tickets: Vec<_> = (0..4).map(choice).collect();
        tickets.into_iter().for_each(|ticket| assert!(rig.wait(ticket).is_ok()));
        assert_eq!(rig.work().0, 1500 + 3 * again, "{kinds:?}");
    }
}

#[test]
fn a_conversation_stays_cached_beside_others() {
    let mut rig = Rig::plain(&[WINDOW, WHOLE]);
    let mut chats = [1, 2, 3].map(|seed| rig.run(Request::new(&text(seed, 400), 30)).0);
    for turn in 0..9 {
        let chat = &mut chats[turn % 3];
        let (longer, reused) = rig.run(Request::new(&[chat, &text(turn as u64, 20)[..]].concat(), 30));
        assert_eq!(reused as usize, chat.len() - 1);
        *chat = longer;
    }
}

#[test]
fn state_that_cannot_be_cut_back_is_reused_from_a_snapshot() {
    let mut rig = Rig::plain(&HYBRID);
    let prompt = text(1, 300);
    // The reply ends at 400, while the device is further on. The last snapshot is from before the page's end.
    let (chat, _) = rig.run(Request { stop_after: 100, ..Request::new(&prompt, 200) });
    assert_eq!(rig.run(Request::new(&[&chat[..], &[7]].concat(), 1)).1, 383);
    // A template that rewrites the reply, and one that rewrites the end of the prompt too.
    assert_eq!(rig.run(Request::new(&[&prompt[..], &[VOCAB - 1; 9]].concat(), 1)).1, 300);
    assert_eq!(rig.run(Request::new(&[&prompt[..295], &text(2, 9)].concat(), 1)).1, 284);
}

#[test]
fn a_prefix_that_a_window_has_left_is_kept_from_its_second_use() {
    for kinds in [&[WINDOW][..], &HYBRID] {
        let mut rig = Rig::plain(kinds);
        let ask = |question: u32| Request::new(&[text(0, 200), vec![question; 600]].concat(), 1);
        assert_eq!([1, 2, 3].map(|question| rig.run(ask(question)).1), [0, 0, 200], "{kinds:?}");
    }
}

#[test]
fn windowed_layers_keep_only_their_window() {
    let mut rig =
        Rig::new(Layout { cache_bytes: 0, ..layout(&[WINDOW][..]) }, Device { depth: 3, ..Device::default() }, false);
    rig.run(Request::new(&text(0, 20_000), 2000));
    assert!(rig.device.borrow().pool_bytes <= 24, "a chunk takes 8 pages, and the whole sequence 344");
}

#[test]
fn the_cache_keeps_to_its_share_and_drops_the_oldest() {
    let mut rig =
        Rig::new(Layout { cache_bytes: 20, ..layout(&[WHOLE]) }, Device { depth: 3, ..Device::default() }, false);
    let request = |seed: u32| Request::new(&[&[seed][..], &text(seed.into(), 250)].concat(), 1);
    for seed in 1..20_u32 {
        rig.run(request(seed));
        assert!(seed == 1 || rig.run(request(1)).1 == 250, "the one in use is never the oldest");
    }
    assert_eq!(rig.device.borrow().pool_bytes, 20);
    assert_eq!([19, 2].map(|seed| rig.run(request(seed)).1), [250, 0]);
}

#[test]
fn a_pool_that_one_long_request_needed_is_freed_after_some_short_ones() {
    let mut rig =
        Rig::new(Layout { cache_bytes: 8, ..layout(&[WHOLE]) }, Device { depth: 3, ..Device::default() }, false);
    rig.run(Request::new(&text(0, 6400), 1));
    assert!(rig.device.borrow().pool_bytes >= 100);
    for seed in 1..12 {
        rig.run(Request::new(&text(seed, 10), 1));
        (0..3).for_each(|_| rig.advance());
    }
    assert!(rig.device.borrow().pool_bytes <= 8);
}

#[test]
fn a_long_prompt_starves_neither_a_stream_nor_a_short_request() {
    let mut rig = Rig::plain(&[WHOLE]);
    let stream = rig.submit(Request::new(&text(0, 10), 400));
    (0..20).for_each(|_| rig.advance());
    let before = stream.reply.borrow().len();
    let [long, short] = [(1, 6400), (2, 17)].map(|(seed, len)| rig.submit(Request::new(&text(seed, len), 5)));
    rig.wait(short).unwrap();
    assert!(rig.device.borrow().work.iter().filter(|rows| **rows > 0).sum::<i32>() < 600);
    rig.wait(long).unwrap();
    assert!(stream.reply.borrow().len() - before >= 4 * 49);
    assert!(rig.device.borrow().work.iter().all(|&rows| rows <= 128));
}

#[test]
fn sequences_take_turns_where_memory_holds_only_one_and_fail_only_where_it_holds_none() {
    for (budget, memory) in [(Some(7), None), (None, Some(7))] {
        let mut rig = Rig::new(layout(&[WHOLE]), Device { depth: 3, budget, memory, ..Device::default() }, false);
        let tickets =
            [(0, 100), (1, 100), (2, 900), (3, 100)].map(|(seed, len)| rig.submit(Request::new(&text(seed, len), 300)));
        let outcomes = tickets.map(|ticket| rig.wait(ticket).err().map(|error| error.code));
        assert_eq!(outcomes, [None, None, Some(Code::OutOfMemory), None]);
    }
}

#[test]
fn drafts_save_steps_where_they_hit_and_back_off_where_they_miss() {
    let steps = |seed, speculate| {
        let mut rig = Rig::new(layout(&[WHOLE]), Device { depth: 3, ..Device::default() }, speculate);
        rig.run(Request { seed, ..Request::new(&(0..VOCAB).cycle().take(100).collect::<Vec<_>>(), 2000) });
        rig.work().1 as f64
    };
    assert!(steps(1, true) < 0.5 * steps(1, false));
    assert!(steps(2, true) < 1.02 * steps(2, false));
}

#[test]
fn forced_tokens_take_no_steps_of_their_own() {
    let mut rig = Rig::plain(&[WHOLE]);
    rig.run(Request { is_constrained: true, ..Request::new(&text(0, 10), 400) });
    // Of each 40 tokens 28 are sampled, and the runs of 2 and 10 forced ones take one step and two.
    assert!(rig.work().1 <= 10 * (28 + 3));
}

#[test]
fn where_answers_are_slow_a_grammar_that_bars_half_the_favourites_still_gets_many_tokens_a_round_trip() {
    let mut rig = Rig::new(layout(&[WHOLE]), Device { depth: 32, answers_slowly: true, ..Device::default() }, false);
    rig.run(Request { is_constrained: true, ..Request::new(&text(0, 10), 800) });
    let round_trips = rig.device.borrow().round_trips;
    assert!(round_trips <= 800 / 6, "{round_trips} round trips");
}
