package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.far.Exchange;
import dev.shunt.comm.internal.far.Region;
import dev.shunt.device.Stream;
import org.jspecify.annotations.Nullable;

/** Moves a handle's mailboxes where the network is two-sided. They go whole, since a captured call fixes its sizes. */
record MailboxExchange(Exchange exchange, long sendAddress, long receiveAddress, long mailboxBytes) {
    static @Nullable MailboxExchange ifNeeded(Binding binding) {
        Exchange exchange = binding.signals().exchange();
        Region mailboxes = binding.mailboxes();
        if (exchange == null || mailboxes == null) {
            return null;
        }
        long bytes = StagingLayout.of(binding.geometry()).mailboxBytes();
        return new MailboxExchange(
                exchange, mailboxes.address() + binding.geometry().ranks() * bytes, mailboxes.address(), bytes);
    }

    void enqueue(Stream stream) {
        exchange.enqueue(sendAddress, receiveAddress, mailboxBytes, stream);
    }
}
