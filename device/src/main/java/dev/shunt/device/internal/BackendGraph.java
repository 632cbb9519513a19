package dev.shunt.device.internal;

import dev.shunt.device.Graph;

/** What each backend's graphs implement, so that users cannot. */
public non-sealed interface BackendGraph extends Graph {}
