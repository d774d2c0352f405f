# SPDX-License-Identifier: GPL-2.0
#
# Share out "total" among the layers. The input is /proc/modules by falling address, and then the
# call stacks that "perf script" prints, one to a record.
#
# A sample belongs to its innermost frame that names a layer. So a module pays for the locks and
# the allocations that it asks for, but not for the modules that it calls.

# The addresses of modules all have 16 digits, and compare as strings.
function module_at(address,    i) {
	for (i = 1; i <= modules && length(address) == 16; i++)
		if ("0x" address >= base[i])
			return module[i]
	return ""
}

function layer_of(stack,    frames, count, i, frame, owner) {
	count = split(stack, frames, "\n")
	for (i = 2; i <= count; i++) {
		split(frames[i], frame, " ")
		if (frame[2] ~ /^(__schedule|try_to_wake_up|queue_work_on|worker_thread)$/)
			return "scheduler"
		if (!(frame[1] in owner_at))
			owner_at[frame[1]] = module_at(frame[1])
		owner = owner_at[frame[1]]
		if (owner == "rpcrdma")
			return frames[2] ~ /memcpy/ ? "copies" : "transport"
		if (owner ~ /^(rdma_rxe|siw|ib_core)$/)
			return "device"
		if (owner ~ /^(sunrpc|nfs)/)
			return "nfs"
	}
	return "other"
}

NR == FNR {
	module[++modules] = $1
	base[modules] = $6 ""
	next
}

# fio's own start ends with the first sample in NFS.
$1 != "swapper" && $1 != "perf" {
	layer = layer_of($0)
	if (all || layer == "nfs") {
		samples[layer]++
		all++
	}
}

END {
	split("transport copies device nfs scheduler other", layers, " ")
	for (i in layers)
		printf "result %s %s %.0f\n", name, layers[i], total * samples[layers[i]] / all
}
