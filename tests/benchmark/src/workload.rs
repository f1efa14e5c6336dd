//! Four kinds of work, each as a kernel and in software on one core, at sizes from tiny to huge.

use gpuhost::{Checker, Done, Grid, Host, Lease, Request};

use crate::Result;
use crate::kernels::mix;

#[derive(Clone, Copy)]
enum Kind {
    Add,
    Blur,
    Hash,
    Square,
}

#[derive(Clone, Copy)]
pub struct Job {
    kind: Kind,
    /// The number of values, or a matrix's side.
    count: usize,
}

impl Job {
    /// The same for each `number`. Sizes are even on a logarithmic scale.
    pub fn numbered(number: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(number);
        let kinds =
            [(Kind::Add, 8, 24), (Kind::Blur, 8, 24), (Kind::Hash, 6, 22), (Kind::Square, 3, 10)];
        let (kind, least, most) = kinds[random.usize(..kinds.len())];
        Job {
            kind,
            count: (f64::from(least) + random.f64() * f64::from(most - least)).exp2() as usize,
        }
    }

    pub fn input_len(self) -> usize {
        if let Kind::Square = self.kind { self.count.pow(2) } else { self.count }
    }

    pub fn input(self) -> Vec<u32> {
        (0..self.input_len() as u32).map(|it| it.wrapping_mul(2_654_435_761)).collect()
    }

    pub fn run(self, host: &Host, request: Request, input: &[u32]) -> Result<Done<Vec<u32>>> {
        let on_device = |gpu: &Lease| self.on_device(gpu, input);
        Ok(host.run(self.named(request), on_device, || self.in_software(input))?)
    }

    pub fn run_checked(
        self,
        host: &Host,
        request: Request,
        input: &[u32],
    ) -> Result<Done<Vec<u32>>> {
        let on_device = |gpu: &Lease| self.on_device(gpu, input);
        let in_software = || Ok(self.in_software(input));
        Ok(host.run_checked(self.named(request), on_device, in_software, Checker::equal())?)
    }

    fn name(self) -> &'static str {
        match self.kind {
            Kind::Add => "add",
            Kind::Blur => "blur",
            Kind::Hash => "hash",
            Kind::Square => "square",
        }
    }

    fn named(self, request: Request) -> Request {
        let size = if let Kind::Square = self.kind { self.count.pow(3) } else { self.count };
        request.work(self.name(), size)
    }

    fn on_device(self, gpu: &Lease, input: &[u32]) -> gpuhost::Result<Vec<u32>> {
        let kernel = gpu.build(include_str!("workload.cl"))?.kernel(self.name())?;
        let (from, to) = (gpu.upload(input)?, gpu.buffer::<u32>(input.len())?);
        let grid = Grid::new([input.len().next_multiple_of(64)]).local([64]);
        kernel.launch(grid, (&from, &to, self.count as u32))?;
        to.download()
    }

    fn in_software(self, input: &[u32]) -> Vec<u32> {
        let window = |at: usize| input[at..].iter().take(33).map(|it| it >> 6).sum();
        match self.kind {
            Kind::Add => input.iter().map(|it| it.wrapping_add(7)).collect(),
            Kind::Blur => (0..input.len()).map(window).collect(),
            Kind::Hash => input.iter().map(|&it| mix(it, 256)).collect(),
            Kind::Square => {
                let mut square = vec![0u32; input.len()];
                for (sums, row) in square.chunks_mut(self.count).zip(input.chunks(self.count)) {
                    for (&factor, other) in row.iter().zip(input.chunks(self.count)) {
                        let terms = sums.iter_mut().zip(other);
                        terms
                            .for_each(|(sum, it)| *sum = sum.wrapping_add(it.wrapping_mul(factor)));
                    }
                }
                square
            }
        }
    }
}
