//! The packages that make up PostgreSQL.

use super::fetch::Package;

/// The server, the libraries that it and `initdb` load, and time zones.
pub const POSTGRESQL: &[Package] = &[
    Package {
        file: "postgresql-18.6-hcb5e64f_3.conda",
        sha256: "e764d45ed304b00810b66aed3dda1cabfe81e724455ad91217fcb83fc3f9f5c5",
    },
    Package {
        file: "libpq-18.6-h3883810_3.conda",
        sha256: "60fa3b973f6f68a367171336382d801404ee7b38c987c3b6a55c207086f736de",
    },
    Package {
        file: "cyrus-sasl-2.1.28-hac629b4_1.conda",
        sha256: "7684da83306bb69686c0506fb09aa7074e1a55ade50c3a879e4e5df6eebb1009",
    },
    Package {
        file: "icu-78.3-py310h44b86e0_2.conda",
        sha256: "9f07834f0c546ab14d885ce0366285f61f44e326c0edd1fc63b8294e113ae432",
    },
    Package {
        file: "keyutils-1.6.3-h7cc23a3_1.conda",
        sha256: "dd053c96dcb0dcfd59422aefea9d2fe937a190167f34fba7893ec1e10a7e8963",
    },
    Package {
        file: "krb5-1.22.2-hbc21106_2.conda",
        sha256: "2a5c38c85e63df84c4e69ee71439841ce570d259ae3060627bb9a49a938d66f4",
    },
    Package {
        file: "libgcc-16.2.0-ha9f2e26_7.conda",
        sha256: "e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea",
    },
    Package {
        file: "libiconv-1.18-h0cb94f2_3.conda",
        sha256: "f943117edb9cd4d9c61cc972eee5a34291dc55ea7a6e9e38da104995841cbcb6",
    },
    Package {
        file: "libstdcxx-16.2.0-h934c35e_7.conda",
        sha256: "fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745",
    },
    Package {
        file: "liburing-2.14-hb700be7_0.conda",
        sha256: "3d17b7aa90610afc65356e9e6149aeac0b2df19deda73a51f0a09cf04fd89286",
    },
    Package {
        file: "libxml2-16-2.15.4-hf3af7cc_1.conda",
        sha256: "d1906463070c21f3215cd5de93164f31c44d5bac6ae9b5d8f5adf42b1e304039",
    },
    Package {
        file: "libzlib-1.3.2-h25fd6f3_3.conda",
        sha256: "eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736",
    },
    Package {
        file: "lz4-c-1.10.0-hee9eb32_2.conda",
        sha256: "b8c0e930183e6b7f83cd35ace102f2b8c2f0faae41dc05255dc72f247dfc556a",
    },
    Package {
        file: "openldap-2.6.13-hbde042b_0.conda",
        sha256: "21c4f6c7f41dc9bec2ea2f9c80440d9a4d45a6f2ac13243e658f10dcf1044146",
    },
    Package {
        file: "openssl-3.6.5-h781a0a9_0.conda",
        sha256: "9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c",
    },
    Package {
        file: "zstd-1.5.7-hb78ec9c_7.conda",
        sha256: "47d682b9f6d6ec9eb1a6e6c3e75ea6273e899e78fb7fc59f81d39745009fbc60",
    },
    Package {
        file: "tzdata-2026c-h151e31d_0.conda",
        sha256: "b928c30ddcb0e3f544c6eade8352737e6e610e263276b90232db6a578ef899d8",
    },
];
