/*
 * What the simulated cluster links but never calls, since it has no direct link, no Redis port, no
 * downloads and no engine but the built-in one. Each keeps the real file, and its I/O, out of the
 * program.
 */
#include <stdio.h>
#include <stdlib.h>

#define UNREACHED(name)                                                                            \
	void name(void);                                                                           \
	void name(void)                                                                            \
	{                                                                                          \
		fprintf(stderr, "the simulation has no " #name "()\n");                            \
		abort();                                                                           \
	}

UNREACHED(accounts_user_jwt)
UNREACHED(block_service_adopt)
UNREACHED(block_service_close)
UNREACHED(checkpoint_cache_find)
UNREACHED(checkpoint_cache_revisions)
UNREACHED(checkpoint_cache_set_evictable)
UNREACHED(chunk_client_avoided)
UNREACHED(chunk_client_create)
UNREACHED(chunk_pull_cancel)
UNREACHED(chunk_pull_start)
UNREACHED(chunk_server_adopt)
UNREACHED(chunk_server_key)
UNREACHED(download_cache_collect)
UNREACHED(download_cache_marker)
UNREACHED(download_cache_reserve)
UNREACHED(download_lease_directory)
UNREACHED(download_lease_discard)
UNREACHED(download_lease_fetch)
UNREACHED(fetch_deliver_verified)
UNREACHED(launcher_reserve_port)
UNREACHED(launcher_share_files)
UNREACHED(launcher_share_socket)
UNREACHED(nats_user_entry)
UNREACHED(remote_resolve)
UNREACHED(remote_start_library)
UNREACHED(resp_service_create)
UNREACHED(source_find)
UNREACHED(store_keep)
UNREACHED(store_keep_is_whole)
UNREACHED(store_reclaim_disk)
UNREACHED(store_reserve_disk)
UNREACHED(store_share)
UNREACHED(store_unkeep)
UNREACHED(store_unwritten_bytes)
UNREACHED(ticket_sign)
UNREACHED(tunnel_accept)
UNREACHED(tunnel_start)
