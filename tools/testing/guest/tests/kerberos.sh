# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# RPCSEC_GSS against a real KDC. Integrity and privacy wrap the payload, so it cannot be placed
# directly and large messages need position-zero Read chunks and Reply chunks.

configure_realm() {
	cat >/etc/krb5.conf <<-EOF
		[libdefaults]
		default_realm = LAB
		dns_canonicalize_hostname = false
		dns_lookup_kdc = false
		rdns = false
		[realms]
		LAB = {
			kdc = $SERVER
			database_name = /tmp/principal
			key_stash_file = /tmp/stash
		}
	EOF
	rm -f /etc/krb5kdc/kdc.conf /etc/krb5.keytab
	modprobe rpcsec_gss_krb5
}

start_kdc() {
	kdb5_util create -s -P lab
	kadmin.local addprinc -randkey nfs/server
	kadmin.local ktadd nfs/server
	krb5kdc
	rpc.svcgssd -p nfs/server
	start_nfsd
	export_directory sec=krb5:krb5i:krb5p
}

start_gssd() {
	if [[ $LAB_ROLE == client ]]; then
		on_server base64 /etc/krb5.keytab >/tmp/keytab
		base64 -d /tmp/keytab >/etc/krb5.keytab
		mount -t rpc_pipefs pipefs /run/rpc_pipefs
		defer umount --lazy /run/rpc_pipefs
	fi
	rpc.gssd
	# rpc.gssd can fail its first mount (robustness.rst), so that one is made over TCP.
	retry 30 mount_nfs 4.2 sec=krb5,proto=tcp "$MNT" server
	umount "$MNT"
}

use_flavor() {
	mount_nfs "$VERS" "sec=$1" "$MNT" server
	mountstats | grep -E "sec=$1(,|$)" >/dev/null
	# Between two of our modules this is inline, and longer than a page.
	check_io "$MNT" 4999
	mkdir "$MNT/$1"
	assert_eq "directory" "$MNT/$1" "$(find "$MNT" -name "$1")"
	assert_no_reconnect
	umount "$MNT"
}

authentication() {
	use_flavor krb5
}

integrity() {
	use_flavor krb5i
}

privacy() {
	use_flavor krb5p
}

#@ ktap module=rust-c,c-rust VERS=4.2
#@ ktap soak VERS=3,4.2
#@ ktap soak kernel=debug device=rxe,siw VERS=3,4.0,4.1,4.2
#@ ktap soak kernel=6.18,7.0 VERS=4.2
flavors() {
	on_both configure_realm
	on_server start_kdc
	start_gssd
	run_cases authentication integrity privacy
}
