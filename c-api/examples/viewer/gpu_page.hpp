// The application's own settings page for the GPUs. It has a switch for each device, and shows why
// a device cannot be used.

#ifndef VIEWER_GPU_PAGE_HPP
#define VIEWER_GPU_PAGE_HPP

#include <QWidget>
#include <gpuhost.hpp>

class QCheckBox;
class QLabel;
class QVBoxLayout;

class GpuPage : public QWidget {
public:
    explicit GpuPage(const gpuhost::Host &shown_host);

    // Updates the page to show `state`.
    void show_state(const gpuhost_state &state);

private:
    struct Row {
        QCheckBox *check_box = nullptr;
        QLabel *note = nullptr;
    };

    // Returns the row of the device with this id, after adding it if there is none yet.
    Row &row_of(const std::string &id);
    // Calls `choice`, which changes a setting. If the host refuses that, the page shows why.
    void apply_choice(const std::function<void()> &choice);

    const gpuhost::Host &host;
    QCheckBox *acceleration;
    QVBoxLayout *devices;
    QLabel *problems;
    // The rows, by device id. They are reused when the state changes, so that the keyboard's focus
    // stays where it is.
    std::map<std::string, Row> rows;
};

#endif
