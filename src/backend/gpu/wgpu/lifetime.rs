//! Makes and destroys one device at a time. NVIDIA's Vulkan driver can hang or crash when threads do either at once.

use parking_lot::Mutex;

static ALONE: Mutex<()> = Mutex::new(());

/// A device of our own. Dropped after all that was made from it, this is what destroys the device.
pub(super) struct Owner(Option<(wgpu::Device, wgpu::Queue)>);

impl Owner {
    pub fn open(
        adapter: &wgpu::Adapter,
        descriptor: &wgpu::DeviceDescriptor<'_>,
    ) -> Result<(Self, wgpu::Device, wgpu::Queue), wgpu::RequestDeviceError> {
        let _alone = ALONE.lock();
        let (device, queue) = pollster::block_on(adapter.request_device(descriptor))?;
        Ok((Self(Some((device.clone(), queue.clone()))), device, queue))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _alone = ALONE.lock();
        drop(self.0.take());
    }
}
