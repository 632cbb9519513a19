package dev.shunt.comm.internal.rendezvous;

import dev.shunt.device.ShuntException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.SecureRandom;
import java.time.Duration;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/**
 * What every rank must know to meet the others. Both ends of a connection prove the secret before anything else is
 * read, each over both ends' random numbers, so a recorded proof is of no use.
 *
 * <pre>
 * rank 0:  CHALLENGE  magic | its nonce
 * member:  PROOF      its nonce | HMAC("member" | both nonces)
 * rank 0:  PROOF      HMAC("root" | both nonces)                   or ERROR
 * member:  HELLO      protocol version | rank | size
 * rank 0:  WELCOME    once all have joined                         or ERROR
 * </pre>
 *
 * @param checkPeers throws if it is known by other means that the ranks cannot all come
 */
public record RendezvousId(InetSocketAddress address, String secret, int size, Duration timeout, Runnable checkPeers) {
    static final int VERSION = 3;
    static final long MAGIC = 0x5348_554e_5400_0000L;
    static final int NONCE_BYTES = 32;
    static final int PROOF_BYTES = 32;

    private static final String ALGORITHM = "HmacSHA256";
    private static final SecureRandom RANDOM = new SecureRandom();

    public RendezvousId(InetSocketAddress address, String secret, int size, Duration timeout) {
        this(address, secret, size, timeout, () -> {});
    }

    /** The same job, at a member's own address. */
    RendezvousId at(String other) {
        return new RendezvousId(parse(other), secret, size, timeout, checkPeers);
    }

    void checkStillWanted() {
        if (Thread.currentThread().isInterrupted()) {
            throw new ShuntException("connect was interrupted");
        }
        checkPeers.run();
    }

    static byte[] nonce() {
        byte[] nonce = new byte[NONCE_BYTES];
        RANDOM.nextBytes(nonce);
        return nonce;
    }

    /** By its spelling: a machine's own name may resolve to loopback there, and to its real address elsewhere. */
    static boolean isLoopback(InetSocketAddress address) {
        return address.getHostString().matches("(?i)localhost|127\\.[0-9.]+|::1|0:0:0:0:0:0:0:1");
    }

    /** The reverse of {@link Acceptor#address()}. */
    public static InetSocketAddress parse(String address) {
        int colon = address.lastIndexOf(':');
        return InetSocketAddress.createUnresolved(
                address.substring(0, colon), Integer.parseInt(address.substring(colon + 1)));
    }

    static InetSocketAddress resolve(InetSocketAddress address) {
        return address.isUnresolved() ? new InetSocketAddress(address.getHostString(), address.getPort()) : address;
    }

    byte[] proof(String role, byte[] rootNonce, byte[] memberNonce) {
        try {
            Mac mac = Mac.getInstance(ALGORITHM);
            mac.init(new SecretKeySpec(secret.getBytes(StandardCharsets.UTF_8), ALGORITHM));
            mac.update(role.getBytes(StandardCharsets.UTF_8));
            mac.update(rootNonce);
            return mac.doFinal(memberNonce);
        } catch (GeneralSecurityException e) {
            throw new IllegalStateException("every JDK has " + ALGORITHM, e);
        }
    }

    /** Never the secret. */
    @Override
    public String toString() {
        return address.getHostString() + ":" + address.getPort();
    }
}
