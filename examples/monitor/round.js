import { ChildError, createJoinSet } from "obelisk:workflow@1.0.0";
import { probeAwaitNext, probeSubmit } from "ops:monitor-obelisk-ext/service";

// A join set for each service labels it in the timeline. All probes run at once.
export default function run(services) {
  const probes = services.map((service) => {
    const probe = createJoinSet({ name: service });
    probeSubmit(probe, service);
    return { service, probe };
  });
  return probes.map(({ service, probe }) => {
    try {
      return { service, up: true, note: probeAwaitNext(probe) };
    } catch (error) {
      if (!(error instanceof ChildError)) throw error;
      return { service, up: false, note: error.value ?? error.failureKind };
    }
  });
}
