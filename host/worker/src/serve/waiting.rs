//! How the serving loop waits: for the device while that has work, and otherwise for the host.
//!
//! Waking from a sleep takes longer than a small kernel runs. So most waits begin by *spinning*,
//! which is polling without a sleep.
//!
//! The *window* is how many commands the device's main queue may hold. It is at its narrowest while
//! launches are slow. A launch is *held* while it waits for room in the window. A *frame* is a
//! burst of work that the application sends at regular intervals.

use std::time::{Duration, Instant};

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::Command;

use super::{QUEUES, Server, unless_lost};
use crate::channel::poll_interval;
use crate::schedule::QueueId;

impl Server<'_> {
    /// Waits until a command or a build finishes, or an instruction arrives that there is room for.
    pub(super) fn await_device(&mut self) -> Result<()> {
        let channel = self.channel;
        let spin = self.spin;
        let start = Instant::now();

        let busy_queues =
            QueueId::ALL.into_iter().filter(|&queue| self.schedule.running(queue) > 0).count();
        // Spinning would only waste a core while slow launches follow one another. The next is
        // probably slow too, and a late poll costs nothing, since the device has another queued.
        let launches_are_slow =
            busy_queues == 1 && self.schedule.holds_a_launch() && self.window.is_narrowest();
        // A CPU device's driver can wake this thread as soon as a command ends. So the wait is left
        // to the driver, unless there is a second queue to watch.
        let blocks_in_device = self.is_cpu && busy_queues == 1;

        // `check` returns whether the wait is over. An error ends it too, and is kept in `outcome`.
        let mut outcome = Ok(());
        let mut check = |timeout| match self.has_news(timeout) {
            Ok(has_news) => has_news,
            Err(error) => {
                outcome = Err(error);
                true
            }
        };

        let mut is_over = false;
        if busy_queues > 0 && !launches_are_slow {
            is_over = spin.until(|| check(Duration::ZERO));
        }
        while !is_over {
            let interval = poll_interval(start.elapsed());
            if blocks_in_device {
                is_over = check(interval);
            } else {
                // The host and the build thread can end this sleep early, but the device cannot.
                channel.worker().sleep_unless(interval, || {
                    is_over = check(Duration::ZERO);
                    is_over
                });
            }
        }
        outcome
    }

    /// Whether the serving loop has something to do: an instruction that there is room for, or else
    /// a command or build that has finished. The poll of the device may block for up to `timeout`.
    fn has_news(&mut self, timeout: Duration) -> Result<bool> {
        if self.has_room() && self.has_instruction() {
            return Ok(true);
        }
        self.poll(timeout)
    }

    /// Waits for the host's next instruction, while the device is idle.
    pub(super) fn await_instruction(&mut self) -> Result<()> {
        if self.spin.until(|| self.has_instruction()) {
            return Ok(());
        }

        // How quick the last commands were says nothing of those after a pause.
        self.window.make_narrowest();

        // If a GPU's frames come at a steady rate, this wakes just before the next one is due.
        if !self.is_cpu
            && let Some(until_next_frame) = self.rhythm.sleep_time(Instant::now())
        {
            self.channel.worker().sleep_unless(until_next_frame, || self.has_instruction());
            self.warm_up_and_spin()?;
        }
        while !self.has_instruction() {
            self.channel.worker().sleep_unless(Duration::MAX, || self.has_instruction());
        }
        self.rhythm.note(Instant::now());
        Ok(())
    }

    /// Spins until an expected frame arrives, or the time for spinning is up.
    ///
    /// A GPU and its driver are slow at their first command after a pause. So meanwhile they get a
    /// marker, a command that does nothing, and the frame's first command is then quick. A back end
    /// that has opened only one queue gets no marker.
    fn warm_up_and_spin(&self) -> Result<()> {
        let main_queue = &self.queues[QueueId::Main as usize];
        let mut is_marker_running = false;
        let has_all_queues = self.queues.len() >= QUEUES;
        if has_all_queues && !self.has_instruction() {
            let reply = unless_lost(main_queue.submit(&Command::Marker))?;
            is_marker_running = reply.is_ok();
        }

        // The marker is polled until it is over. An error of that is returned after the spin.
        let mut outcome = Ok(());
        self.spin.until(|| {
            if is_marker_running {
                match main_queue.unfinished(Duration::ZERO) {
                    Ok(unfinished) => is_marker_running = unfinished > 0,
                    Err(error) => {
                        is_marker_running = false;
                        outcome = Err(error);
                    }
                }
            }
            self.has_instruction()
        });
        outcome
    }

    /// Whether the host has written something that has not been taken from the pipe yet.
    fn has_instruction(&self) -> bool {
        self.instructions.is_behind(&self.channel.instructions)
    }
}
